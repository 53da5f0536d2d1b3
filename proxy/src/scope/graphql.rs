//! Judges a request to GitHub's GraphQL API by its operations.
//!
//! Parsers differ over repeated keys, comments and block strings. So what is sent is written anew without those.

use apollo_parser::cst::{self, CstNode};
use apollo_parser::{Parser, SyntaxKind};
use serde_json::{Map, Value, json};

use super::ScopeRefusal::{self, OtherWrite, Unreadable};

const DEEPEST: usize = 64;
/// Each costs a question to the host.
const MOST_MUTATIONS: usize = 20;

/// A mutation, the key of its input that names where it writes, and the other keys that it may have. Those that are
/// left out can write to a project, or to another repository.
const MUTATIONS: [(&str, &str, &str); 7] = [
    ("createIssue", "repositoryId", "title body assigneeIds labelIds milestoneId issueTemplate"),
    (
        "createPullRequest",
        "repositoryId",
        "title body baseRefName headRefName headRepositoryId draft maintainerCanModify",
    ),
    // `gh pr create` goes on with these two.
    ("updatePullRequest", "pullRequestId", "assigneeIds labelIds milestoneId"),
    ("requestReviews", "pullRequestId", "userIds teamIds union"),
    ("addComment", "subjectId", "body"),
    ("addPullRequestReview", "pullRequestId", "body event commitOID comments threads"),
    ("addPullRequestReviewThreadReply", "pullRequestReviewThreadId", "body"),
];

/// A request that may go on.
pub struct Judged {
    /// As it is to be sent.
    pub body: Vec<u8>,
    /// The nodes that it writes to. Each has yet to be shown to be in a repository of the operator's.
    pub targets: Vec<String>,
}

/// Every operation is judged, whichever one the request picks.
pub fn judge(body: &[u8]) -> Result<Judged, ScopeRefusal> {
    let mut request: Map<_, _> = serde_json::from_slice(body).map_err(|_| Unreadable("it is not one JSON object"))?;
    request.retain(|key, value| ["query", "variables", "operationName"].contains(&key.as_str()) && !value.is_null());
    let query = request.get("query").and_then(Value::as_str).ok_or(Unreadable("it has no query"))?;
    let tree = Parser::new(query).recursion_limit(DEEPEST).parse();
    if tree.errors().next().is_some() {
        return Err(Unreadable("its query is not valid GraphQL, or is nested too deeply"));
    }
    let (document, mut targets) = (tree.document(), Vec::new());
    for definition in document.definitions() {
        match definition {
            cst::Definition::FragmentDefinition(_) => {}
            cst::Definition::OperationDefinition(operation) => match operation.operation_type() {
                Some(kind) if kind.mutation_token().is_some() => {
                    for selection in operation.selection_set().iter().flat_map(cst::SelectionSet::selections) {
                        targets.push(target_of(selection, request.get("variables").unwrap_or(&Value::Null))?);
                    }
                }
                Some(kind) if kind.query_token().is_none() => return Err(OtherWrite),
                _ => {}
            },
            _ => return Err(Unreadable("its query defines a schema")),
        }
    }
    if targets.len() > MOST_MUTATIONS {
        return Err(Unreadable("it has more than 20 mutations"));
    }
    request.insert("query".into(), plain_text(&document).into());
    Ok(Judged { body: Value::from(request).to_string().into(), targets })
}

fn target_of(selection: cst::Selection, variables: &Value) -> Result<String, ScopeRefusal> {
    let cst::Selection::Field(field) = selection else { return Err(Unreadable("a fragment picks its mutations")) };
    let name = field.name().map(|name| name.text().to_string()).unwrap_or_default();
    let (_, target, others) = MUTATIONS.iter().find(|(known, ..)| *known == name).ok_or(OtherWrite)?;
    let arguments = field.arguments().into_iter().flat_map(|all| all.arguments());
    let arguments = object(arguments.map(|argument| (argument.name(), argument.value())), variables)?;
    let input = arguments.get("input").and_then(Value::as_object).filter(|_| arguments.len() == 1);
    let input = input.ok_or(Unreadable("a mutation has no input"))?;
    let is_allowed = |(key, value): (&String, &Value)| match key.as_str() {
        // An approval can let a pull request be merged.
        "event" => value == "COMMENT",
        "clientMutationId" => true,
        key => key == *target || others.split(' ').any(|other| other == key) || value.is_null(),
    };
    // On a new issue an empty list adds nothing, and `gh` sends some.
    let is_idle = |value: &Value| name == "createIssue" && value.as_array().is_some_and(Vec::is_empty);
    let replaces_reviewers = name == "requestReviews" && input.get("union").is_none_or(|it| it != true && it != "true");
    if replaces_reviewers || !input.iter().all(|field| is_allowed(field) || is_idle(field.1)) {
        return Err(OtherWrite);
    }
    let id = input.get(*target).and_then(Value::as_str);
    id.map(String::from).ok_or(Unreadable("a mutation does not name where it writes"))
}

fn object(
    fields: impl Iterator<Item = (Option<cst::Name>, Option<cst::Value>)>,
    variables: &Value,
) -> Result<Map<String, Value>, ScopeRefusal> {
    let mut object = Map::new();
    for (name, value) in fields {
        let (name, value) = name.zip(value).ok_or(Unreadable("an argument has no value"))?;
        if object.insert(name.text().to_string(), evaluate(value, variables)?).is_some() {
            return Err(Unreadable("an argument is given twice"));
        }
    }
    Ok(object)
}

fn evaluate(value: cst::Value, variables: &Value) -> Result<Value, ScopeRefusal> {
    Ok(match value {
        // One that is not sent would take its default.
        cst::Value::Variable(variable) => {
            let given = variable.name().and_then(|name| variables.get(name.text().as_str()));
            given.ok_or(Unreadable("a variable of a mutation is not among those that are sent"))?.clone()
        }
        cst::Value::ObjectValue(all) => {
            object(all.object_fields().map(|it| (it.name(), it.value())), variables)?.into()
        }
        cst::Value::ListValue(all) => all.values().map(|it| evaluate(it, variables)).collect::<Result<_, _>>()?,
        cst::Value::StringValue(text) => String::from(text).into(),
        cst::Value::NullValue(_) => Value::Null,
        other => other.source_string().trim_matches(|c: char| c.is_whitespace() || c == ',').into(),
    })
}

/// Without comments, and with each string in the one form that JSON has too.
fn plain_text(document: &cst::Document) -> String {
    let mut text = String::new();
    for token in document.syntax().descendants_with_tokens().filter_map(|element| element.into_token()) {
        match (token.kind(), token.parent().and_then(cst::StringValue::cast)) {
            (SyntaxKind::COMMENT | SyntaxKind::WHITESPACE, _) => text.push(' '),
            (SyntaxKind::STRING, Some(string)) => text += &format!("{} ", Value::from(String::from(string))),
            _ => text += token.text(),
        }
    }
    text
}

/// The request that asks which repository a node is in.
pub(crate) fn question_about(id: &str) -> Vec<u8> {
    let kinds = ["Issue", "PullRequest", "PullRequestReviewThread"];
    let within = kinds.map(|kind| format!("... on {kind} {{ repository {{ nameWithOwner }} }}")).join(" ");
    let query = format!("query($id: ID!) {{ node(id: $id) {{ ... on Repository {{ nameWithOwner }} {within} }} }}");
    json!({"query": query, "variables": {"id": id}}).to_string().into()
}

/// The `OWNER/NAME` in the answer to that.
pub(crate) fn repository_in(answer: &[u8]) -> Option<String> {
    let answer: Value = serde_json::from_slice(answer).ok()?;
    let node = answer.pointer("/data/node")?;
    Some(node.get("repository").unwrap_or(node).get("nameWithOwner")?.as_str()?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(query: &str, variables: Value) -> Result<String, ScopeRefusal> {
        let judged = judge(json!({"query": query, "variables": variables}).to_string().as_bytes())?;
        let again = judge(&judged.body).unwrap();
        assert_eq!(again.targets, judged.targets);
        Ok(judged.targets.join(" "))
    }

    #[test]
    fn a_query_passes_whatever_words_it_holds() {
        for query in [
            "{viewer{login}}",
            "query mutation { mutation: search(query: \"mutation {\") { ...F } } fragment F on X { a }",
        ] {
            assert_eq!(targets(query, Value::Null), Ok(String::new()));
        }
    }

    #[test]
    fn each_mutation_gives_up_where_it_writes() {
        let query = r#"query A { a } mutation B($input: I!, $id: ID!) { createGist: addComment(input: $input) { a }
            createIssue(input: {repositoryId: $id, title: """a "b" c""", projectIds: []}) { a }
            addPullRequestReview(input: {pullRequestId: "\u0043", event: COMMENT, body: ""}) { a } }"#;
        assert_eq!(targets(query, json!({"input": {"subjectId": "A", "body": "x"}, "id": "B"})).unwrap(), "A B C");
    }

    #[test]
    fn no_spelling_hides_another_write() {
        for query in [
            r#"mutation { addComment: deleteRef(input: {subjectId: "A"}) { a } }"#,
            r#"query A { a } mutation B { updateRefs(input: {repositoryId: "A"}) { a } }"#,
            r#"mutation { ...F } fragment F on Mutation { deleteRef(input: {refId: "A"}) { a } }"#,
            r#"mutation { ... { mergePullRequest(input: {pullRequestId: "A"}) { a } } }"#,
            r#"mutation { addComment(input: {subjectId: "A", subjectId: "B"}) { a } }"#,
            r#"mutation { addComment(input: {subjectId: "A"}, input: {subjectId: "B"}) { a } }"#,
            r#"mutation($id: ID = "B") { addComment(input: {subjectId: $id}) { a } }"#,
            r#"mutation { createIssue(input: {repositoryId: "A", projectIds: ["B"]}) { a } }"#,
            r#"mutation { requestReviews(input: {pullRequestId: "A", userIds: []}) { a } }"#,
            r#"mutation { updatePullRequest(input: {pullRequestId: "A", baseRefName: "main"}) { a } }"#,
            r#"mutation { addPullRequestReview(input: {pullRequestId: "A", event: APPROVE}) { a } }"#,
            "subscription { a }",
            "{ a } mutation {",
            &format!("{}{}", "{a".repeat(100_000), "}".repeat(100_000)),
            &format!("{{a(b:{}{})}}", "[".repeat(100_000), "]".repeat(100_000)),
            &format!("{{a(b:{}1{})}}", "{c:".repeat(100_000), "}".repeat(100_000)),
            &format!("query($a:{}A{}){{a}}", "[".repeat(100_000), "]".repeat(100_000)),
        ] {
            assert!(targets(query, json!({})).is_err(), "{query:.80}");
        }
        assert!(judge(br#"[{"query": "{a}"}]"#).is_err());
    }

    #[test]
    fn only_what_was_judged_is_sent() {
        let body =
            br##"{"query": "mutation{x}", "id": "stored", "query": "{a #\r(b:\"\"\"\n} mutation{x} #\"\"\")}"}"##;
        let sent: Value = serde_json::from_slice(&judge(body).unwrap().body).unwrap();
        assert_eq!(sent, json!({"query": r#"{a   (b:"} mutation{x} #" )}"#}));
    }
}
