//! A Makefile is followed like a script: the recipes of the goals and of what they depend on.

use std::collections::BTreeMap;

use palisade_effects::text::UNKNOWN_MARK;
use palisade_eval::options::Options;
use palisade_eval::{Call, env, exec};
use palisade_secrets::is_secret_variable;

#[derive(Default)]
struct Makefile<'m> {
    variables: BTreeMap<&'m str, &'m str>,
    /// Each target's prerequisites and recipe.
    rules: BTreeMap<&'m str, (Vec<&'m str>, Vec<&'m str>)>,
    first: Option<&'m str>,
}

pub(crate) fn follow(call: &mut Call, options: &Options) {
    if options.has("-n --dry-run --version") {
        return;
    }
    options.values("-C").for_each(|directory| env::change_directory(call, directory));
    exec::follow(call, options.value("-f").unwrap_or(&"Makefile".into()), |call, file| {
        if !call.budget().spend(file.text.len() / 4) {
            return;
        }
        let text = file.text.replace("\\\n", " ");
        let mut makefile = Makefile::read(&text);
        let words = options.operands.iter().map(|word| word.text.as_str());
        makefile.variables.extend(words.clone().filter_map(|word| word.split_once('=')));
        let mut goals: Vec<&str> = words.filter(|word| !word.contains('=') && word.parse::<u32>().is_err()).collect();
        goals.extend(makefile.first.filter(|_| goals.is_empty()));
        while let Some(goal) = goals.pop() {
            let (mut prerequisites, recipe) = makefile.rules.remove(goal).unwrap_or_default();
            goals.append(&mut prerequisites);
            for line in recipe {
                let code = makefile.expand(line.trim_start_matches(['\t', ' ', '@', '-', '+']), call);
                exec::shell(call, &code.into());
            }
        }
    });
}

impl<'m> Makefile<'m> {
    fn read(text: &'m str) -> Self {
        let (mut makefile, mut target) = (Self::default(), None);
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            if let Some(target) = target.filter(|_| line.starts_with('\t')) {
                makefile.rules.entry(target).or_default().1.push(line);
            } else if let Some((name, value)) = line.split_once('=') {
                makefile.variables.insert(name.trim_end_matches([':', '?', ' ', '\t']), value.trim());
            } else if let Some((name, prerequisites)) = line.split_once(':') {
                let name = *target.insert(name.trim());
                makefile.first = makefile.first.or((!name.starts_with('.')).then_some(name));
                makefile.rules.entry(name).or_default().0.extend(prerequisites.split_whitespace());
            }
        }
        makefile
    }

    /// Fills in the variables that are plain text. Any other reference is an unknown part.
    fn expand(&self, mut line: &str, call: &mut Call) -> String {
        let mut code = String::new();
        while let Some((before, reference)) = line.split_once('$').filter(|_| call.budget().spend(4)) {
            let mut depth = 0;
            let end = reference.find(|c| {
                depth += i32::from("({".contains(c)) - i32::from(")}".contains(c));
                depth <= 0
            });
            let (name, rest) =
                reference.split_at(reference.ceil_char_boundary(end.map_or(reference.len(), |at| at + 1)));
            let value = match name.trim_matches(['(', ')', '{', '}']) {
                "$" => "$".into(),
                "HOME" => env::variable(call, "HOME").text,
                "MAKE" => "make".into(),
                // Make takes in the environment, so the shell's variable stands for it.
                name if is_secret_variable(name) && !self.variables.contains_key(name) && !name.contains(' ') => {
                    format!("${{{name}}}")
                }
                name => self
                    .variables
                    .get(name)
                    .filter(|value| !value.contains('$'))
                    .map_or(UNKNOWN_MARK.into(), |value| (*value).to_owned()),
            };
            call.budget().spend_bytes(value.len());
            code.extend([before, &value]);
            line = rest;
        }
        code + line
    }
}
