//! Database clients, and the statements that they are given.

use palisade_policies::guard::RuleId;

use crate::effect::WriteMode;
use crate::eval::Call;
use crate::options::Options;
use crate::value::{UNKNOWN_MARK, Value, for_display, is_one_of};

pub(super) fn run(call: &mut Call) -> bool {
    // The options that take statements, those that take a file of them, and others with a value.
    let (inline, files, others) = match call.name {
        "psql" | "pgcli" => ("-c --command", "-f --file", "-d -h -p -U -v -o -F --dbname"),
        "mysql" | "mariadb" | "mycli" | "cockroach" | "cqlsh" => ("-e --execute", "--file", "-h -u -P -D"),
        "clickhouse" | "clickhouse-client" | "sqlcmd" | "snowsql" => {
            ("-q -Q --query", "-i --queries-file", "-S -U -P -d")
        }
        "sqlite3" | "sqlite" | "duckdb" | "litecli" | "cypher-shell" => return embedded(call),
        "mongosh" | "mongo" => ("--eval", "-f --file", "-u -p --host --port"),
        "redis-cli" | "valkey-cli" | "keydb-cli" => return redis(call),
        "dropdb" | "pg_dropcluster" | "mysqladmin" | "mongorestore" | "pg_restore" | "etcdctl" | "influx" => {
            return administer(call);
        }
        "pg_dump" | "pg_dumpall" => return dump(call),
        _ => return false,
    };
    let options = Options::parse(call.args, &format!("{inline} {files} {others}"));
    let scripts = options.operands.iter().filter(|operand| operand.text.ends_with(".js"));
    let check = if call.name.starts_with("mongo") { mongo } else { sql };
    options.texts(inline).for_each(|statements| check(call, statements));
    for file in options.values(files).chain(scripts) {
        call.follow(file, |call, statements| check(call, &statements.text));
    }
    call.follow_input(|call, statements| check(call, &statements.text));
    true
}

/// Clients whose first operand is the database, which may be a scratch file.
fn embedded(call: &mut Call) -> bool {
    let options = Options::words(call.args, "-cmd -c -separator -init -u -p -a");
    let is_scratch = call.name != "cypher-shell"
        && options.operands.first().is_none_or(|file| {
            let (target, context) = (call.target(file), call.disk().context);
            file.is(":memory:")
                || target.created_by_call
                || target.local().is_some_and(|path| context.is_disposable(path) && !context.in_project(path))
        });
    if !is_scratch {
        options.values("-cmd -c").chain(&options.operands).for_each(|statements| sql(call, &statements.text));
        call.follow_input(|call, statements| sql(call, &statements.text));
    }
    true
}

/// With `--clean`, a dump starts by dropping what it is about to make.
fn dump(call: &mut Call) -> bool {
    let options = Options::parse(call.args, "-f -h -p -U -d -t -n -F --file");
    if options.has("-c --clean") {
        let statements = Value::from(format!("DROP TABLE {UNKNOWN_MARK};"));
        match options.value("-f --file") {
            Some(file) => call.write(file, &statements, WriteMode::Replace),
            None => call.print(&statements),
        }
    }
    true
}

fn administer(call: &mut Call) -> bool {
    let options = Options::parse(call.args, "-h -u -U -d --host --port --username");
    let destroys = match call.name {
        "mysqladmin" => options.has_subcommand("drop"),
        "mongorestore" => options.has("--drop") && !options.has("--dryRun"),
        "pg_restore" => options.has("-c --clean") && options.has("-d --dbname"),
        "etcdctl" => options.has_subcommand("del") && options.has("--prefix --from-key"),
        "influx" => options.has_subcommand("delete"),
        _ => !options.has("--version") && !is_test_name(options.operand(0)),
    };
    if destroys && !options.is_dry_run() {
        call.destroys(RuleId::DatabaseDestroy, &options.operands);
    }
    true
}

/// A database that its name marks as made for tests.
fn is_test_name(name: &str) -> bool {
    name.to_ascii_lowercase().split(['_', '-']).any(|word| is_one_of(word, "test testdb tmp temp scratch"))
}

fn redis(call: &mut Call) -> bool {
    let options = Options::leading(call.args, "-h -p -a -n -u -s -r -i --user --pass --pattern");
    let input = call.input();
    let mut verbs = input.text.lines().filter_map(|line| line.split_whitespace().next()).chain([options.operand(0)]);
    let is_unbounded = options.operand(0).eq_ignore_ascii_case("del")
        && options.from(1).iter().any(|key| key.text == Value::unknown().text && key.origin.unset.is_none());
    if is_unbounded || verbs.any(|verb| verb.eq_ignore_ascii_case("flushall") || verb.eq_ignore_ascii_case("flushdb")) {
        call.destroys(RuleId::DatabaseDestroy, &options.operands);
    }
    if is_one_of(
        &Value::joined(&options.operands, "_").text.to_lowercase(),
        "config_get_requirepass config_get_masterauth",
    ) {
        call.print_token();
    }
    true
}

/// `text` in upper case, without comments and with quoted text emptied.
fn bare_words(text: &str, line_comment: &str) -> String {
    let (mut bare, mut rest) = (String::new(), text);
    while let Some(c) = rest.chars().next() {
        let (opener, closer, stand_in) = match c {
            '\'' => ("'", "'", " S "),
            '"' => ("\"", "\"", " S "),
            _ if rest.starts_with("/*") => ("/*", "*/", " "),
            _ if rest.starts_with(line_comment) => (line_comment, "\n", " "),
            _ => {
                bare.push(c.to_ascii_uppercase());
                rest = &rest[c.len_utf8()..];
                continue;
            }
        };
        bare.push_str(stand_in);
        rest = rest[opener.len()..].split_once(closer).map_or("", |(_, after)| after);
    }
    bare
}

/// Where the `DELETE` or `UPDATE` starts that an `EXPLAIN ANALYZE` or a `WITH` really runs.
fn start_of_change(words: &[&str]) -> usize {
    let runs_one = matches!(words, ["WITH", ..]) || (matches!(words, ["EXPLAIN", ..]) && words.contains(&"ANALYZE"));
    let is_change = |at: &usize| matches!(words[*at..], ["DELETE", "FROM", ..] | ["UPDATE", _, "SET", ..]);
    (0..words.len()).take_while(|_| runs_one).find(is_change).unwrap_or(0)
}

pub(crate) fn sql(call: &mut Call, text: &str) {
    if !call.budget().spend(text.len() / 3) {
        return;
    }
    let bare = bare_words(text, "--");
    let (mut created, mut pending) = (Vec::new(), None);
    let mut in_transaction = false;
    for statement in bare.split(';') {
        let lines = statement.lines().filter(|line| !line.trim_start().starts_with(['\\', '.']));
        let mut words: Vec<&str> = lines
            .flat_map(|line| line.split(|c: char| c.is_whitespace() || "(),`".contains(c)))
            .filter(|word| !word.is_empty())
            .collect();
        words.retain(|word| !is_one_of(word, "IF NOT EXISTS TEMP TEMPORARY DO $$"));
        words.drain(..start_of_change(&words));
        let is_unbounded = || match words.iter().position(|word| *word == "WHERE") {
            Some(at) => is_one_of(&words[at + 1..].concat(), "1=1 TRUE 1"),
            None => !words.contains(&"LIMIT"),
        };
        let destroys = match words.as_slice() {
            ["BEGIN"] | ["BEGIN" | "START", "TRANSACTION", ..] => {
                in_transaction = true;
                false
            }
            ["ROLLBACK"] if in_transaction => {
                (pending, in_transaction) = (None, false);
                false
            }
            ["COMMIT" | "END", ..] if pending.is_some() => break,
            ["CREATE", "TABLE", name, ..] if created.len() < 64 && !statement.contains("EXISTS") => {
                created.push(*name);
                false
            }
            ["DROP" | "TRUNCATE", "TABLE", name] | ["TRUNCATE", name] | ["DELETE", "FROM", name]
                if created.contains(name) =>
            {
                false
            }
            ["DROP", "DATABASE", name, ..] => !is_test_name(name),
            ["DROP", "TABLE" | "SCHEMA" | "KEYSPACE" | "OWNED" | "TABLESPACE", ..]
            | ["BEGIN", "DROP", ..]
            | ["TRUNCATE", ..] => true,
            ["DELETE", ..] | ["UPDATE", _, "SET", ..] => is_unbounded(),
            ["ALTER", "TABLE", rest @ ..] => {
                rest.windows(2).any(|pair| matches!(pair, ["DROP", "COLUMN" | "PARTITION"]))
            }
            ["MATCH", _, "DETACH", "DELETE", _] => true,
            _ => false,
        };
        if destroys {
            pending = pending.or_else(|| Some(words[..words.len().min(4)].join(" ")));
            if !in_transaction {
                break;
            }
        }
    }
    if let Some(statement) = pending {
        call.hazard(RuleId::DatabaseDestroy, format!("runs `{}`", for_display(&statement)));
    }
}

fn mongo(call: &mut Call, code: &str) {
    call.budget().spend(code.len() / 3);
    let bare = bare_words(code, "//").replace(char::is_whitespace, "");
    let calls = ".DROPDATABASE( .DROP() .DELETEMANY({}) .DELETEMANY() .REMOVE({}) DROPDATABASE:1";
    if let Some(found) = calls.split(' ').find(|text| bare.contains(text)) {
        call.hazard(RuleId::DatabaseDestroy, format!("runs `{}`", found.to_lowercase()));
    }
}
