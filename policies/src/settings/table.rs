//! Declares a table of the settings.

/// A table of optional values, in which the later layer wins.
macro_rules! table {
    ($(#[$doc:meta])* $name:ident as $path:literal { $($(#[$about:meta])* $field:ident as $key:literal: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$about])* #[serde(rename = $key, skip_serializing_if = "Option::is_none")] pub $field: Option<$kind>,)*
        }

        impl $crate::layer::Layer for $name {
            fn overlay(&mut self, later: Self) {
                $(self.$field = later.$field.or(self.$field.take());)*
            }

            fn tighten(&mut self, project: Self) -> Vec<String> {
                let fields = [$((concat!($path, ".", $key), project.$field.is_some() && project.$field != self.$field)),*];
                fields.into_iter().filter(|(_, differs)| *differs).map(|(field, _)| field.into()).collect()
            }
        }
    };
}

pub(super) use table;
