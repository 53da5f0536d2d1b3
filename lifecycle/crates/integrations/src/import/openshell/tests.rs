use super::*;

/// What one endpoint becomes, with `!` before a deny rule, and what is said about it.
fn endpoint(fields: &str) -> Result<(String, String)> {
    let mut conversion = Conversion::default();
    convert_text(
        &format!("version: 1\r\nnetwork_policies:\r\n  p:\r\n    endpoints: [{{{fields}}}]"),
        &mut conversion,
    )?;
    let access = conversion.settings.access;
    let all = (access.egress_allow.iter().map(ToString::to_string))
        .chain(access.request_allow.iter().map(ToString::to_string))
        .chain(access.request_deny.iter().map(|rule| format!("!{rule}")));
    conversion.left_out.pop();
    Ok((all.collect::<Vec<_>>().join("; "), conversion.left_out.join("\n")))
}

#[track_caller]
fn check(fields: &str, expected: &str, named: &str) {
    let (made, output) = endpoint(fields).unwrap();
    assert_eq!(made, expected);
    assert!(output.contains(named) && output.is_empty() == named.is_empty(), "{output}");
}

const CLOSED: &str = "!* a.test:443";
const REST: &str = "host: a.test, port: 443, protocol: rest, enforcement: enforce";

#[test]
fn hosts_and_rules_carry_over() {
    check("host: '**.A.test', port: 1, ports: [443, 22]", "**.a.test:443; **.a.test:22", "");
    check(&format!("{REST}, access: read-only, allow_encoded_slash: true"), "GET,OPTIONS a.test:443", "");
    check(&format!("{REST}, access: read-write, path: /v1/**"), "GET,OPTIONS,POST,PUT,PATCH a.test:443/v1/**", "");
    check(&format!("{REST}, access: full"), "a.test:443", "");
    check(
        &format!(
            "{REST}, rules: [{{allow: {{method: post, path: /r/*/x}}}}], deny_rules: [{{method: '*', path: /r/a*}}]"
        ),
        "POST a.test:443/r/*/x; !* a.test:443/r/a*/**",
        "",
    );
}

#[test]
fn what_cannot_be_enforced_is_named_and_never_allows_more() {
    check("host: '*-x.a.test', port: 443", "", "not allowed");
    check("port: 443, allowed_ips: [10.0.0.0/8]", "", "allowed_ips");
    check("host: a.test, port: 443, protocol: graphql, enforcement: enforce, access: read-only", CLOSED, "graphql");
    check("host: a.test, port: 443, credential_signing: sigv4", "a.test:443", "credential_signing");
    check(&format!("{REST}, rules: [{{allow: {{method: GET, path: /x, query: {{a: b}}}}}}]"), CLOSED, "with query");
    check(&format!("{REST}, path: /v1/**, rules: [{{allow: {{method: GET, path: '**'}}}}]"), CLOSED, "allows nothing");
    check(&format!("{REST}, rules: [{{allow: {{method: GET, path: '.evil.test/'}}}}]"), CLOSED, "allows nothing");
    for partial in ["", "path: /x", "method: GET"] {
        check(&format!("{REST}, rules: [{{allow: {{{partial}}}}}]"), CLOSED, "allows nothing");
    }
    let both = format!("{REST}, access: read-only}}, {{host: a.test, port: 443");
    check(&both, "a.test:443; GET,OPTIONS a.test:443", "endpoint without rules");
    for (denied, wider) in [
        ("method: PUT, path: /x, query: {a: b}", "PUT a.test:443/x"),
        ("method: PUT, path: /r/*/hooks", "PUT a.test:443/r/**"),
        ("method: PUT, path: '/{a,b}'", "PUT a.test:443"),
        ("method: PURGE, path: /x", "* a.test:443/x"),
    ] {
        check(
            &format!("{REST}, access: full, deny_rules: [{{{denied}}}]"),
            &format!("* a.test:443; !{wider}"),
            "denies more",
        );
    }
}

#[test]
fn rules_that_openshell_does_not_enforce_are_named() {
    check("host: a.test, port: 443, protocol: rest, access: read-only", "a.test:443", "only audited");
    check(&format!("{REST}, access: read-only, tls: skip"), "a.test:443", "tls: skip");
}

#[test]
fn a_policy_that_openshell_would_refuse_is_refused() {
    for (fields, complaint) in [
        (format!("{REST}, access: full, deny_rule: []"), "`deny_rule`"),
        (format!("{REST}, rules: [{{allow: {{methods: GET}}}}]"), "`methods`"),
        (format!("{REST}, access: readonly"), "readonly"),
        (REST.into(), "no `access`"),
        (
            "host: a.test, port: 443, protocol: rest, access: read-only, enforcement: enforced".into(),
            "`enforcement: enforced`",
        ),
        ("host: a.test".into(), "line "),
        ("host: a.test, port: 443, access: read-only".into(), "protocol"),
        ("host: a.test, port: 443, protocol: TCP, enforcement: enforce, access: read-only".into(), "protocol"),
        ("host: a.test, port: 443, protocol: REST, enforcement: enforce".into(), "no `access`"),
        ("host: a.test".into(), "no port"),
    ] {
        let error = format!("{:#}", endpoint(&fields).unwrap_err());
        assert!(error.contains(complaint), "{error}");
    }
    assert!(convert_text("services: {}", &mut Conversion::default()).is_err());
}
