//! NetworkPolicies add up, so another one in the namespace can open what ours close. No canary would show every such gap.

use serde_json::Value;

use super::manifests::qualified_name;

/// Those of `present` that let anything in to or out of `pod`, in `directions`, and are not just as in `ours`.
pub fn openings(present: &[Value], ours: &[Value], pod: &Value, directions: &[&str]) -> Vec<String> {
    let opens = |policy: &&Value| {
        let spec = &policy["spec"];
        let has_rules = |direction: &&str| {
            spec["policyTypes"].as_array().is_some_and(|types| types.contains(&Value::from(*direction)))
                && spec[direction.to_lowercase()].as_array().is_some_and(|rules| !rules.is_empty())
        };
        selects(&spec["podSelector"], &pod["metadata"]["labels"])
            && directions.iter().any(has_rules)
            && !ours.iter().any(|own| own["spec"] == *spec)
    };
    present.iter().filter(opens).map(qualified_name).collect()
}

/// An operator that is not known counts as a match.
fn selects(selector: &Value, labels: &Value) -> bool {
    let is_met = |expression: &Value| {
        let label = expression["key"].as_str().and_then(|key| labels.get(key));
        let is_among = expression["values"].as_array().zip(label).is_some_and(|(values, it)| values.contains(it));
        match expression["operator"].as_str() {
            Some("In") => is_among,
            Some("NotIn") => !is_among,
            Some("Exists") => label.is_some(),
            Some("DoesNotExist") => label.is_none(),
            _ => true,
        }
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].as_array().into_iter().flatten().all(is_met)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_opens_a_pod_that_it_selects_and_has_a_rule_for() {
        let pod = json!({"metadata": {"labels": {"app": "a"}}});
        let expression =
            |key, operator| json!({"matchExpressions": [{"key": key, "operator": operator, "values": ["a"]}]});
        for (selector, types, rules, opens) in [
            (json!({}), "Egress", json!([{}]), true),
            (json!({}), "Egress", json!([]), false),
            (json!({}), "Ingress", json!([{}]), false),
            (json!({"matchLabels": {"app": "a"}}), "Egress", json!([{}]), true),
            (json!({"matchLabels": {"app": "b"}}), "Egress", json!([{}]), false),
            (expression("app", "In"), "Egress", json!([{}]), true),
            (expression("app", "NotIn"), "Egress", json!([{}]), false),
            (expression("tier", "NotIn"), "Egress", json!([{}]), true),
            (expression("tier", "Exists"), "Egress", json!([{}]), false),
            (expression("tier", "DoesNotExist"), "Egress", json!([{}]), true),
        ] {
            let policy = [json!({"spec": {"podSelector": selector, "policyTypes": [types], "egress": rules}})];
            assert_eq!(!openings(&policy, &[], &pod, &["Egress"]).is_empty(), opens, "{policy:?}");
            assert!(openings(&policy, &policy, &pod, &["Egress"]).is_empty());
        }
    }
}
