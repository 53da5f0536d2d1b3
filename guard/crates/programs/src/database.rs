//! Database clients, and the statements that they are given.

use palisade_effects::effect::WriteMode;
use palisade_effects::text::{UNKNOWN_MARK, is_one_of};
use palisade_effects::value::Value;
use palisade_eval::options::Options;
use palisade_eval::{Call, exec, fs};
use palisade_policies::guard::RuleId;

use crate::statements::{is_test_name, mongo, sql};

pub(crate) fn run(call: &mut Call) -> bool {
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
        exec::follow(call, file, |call, statements| check(call, &statements.text));
    }
    exec::follow_input(call, |call, statements| check(call, &statements.text));
    true
}

/// Clients whose first operand is the database, which may be a scratch file.
fn embedded(call: &mut Call) -> bool {
    let options = Options::words(call.args, "-cmd -c -separator -init -u -p -a");
    let is_scratch = call.name != "cypher-shell"
        && options.operands.first().is_none_or(|file| {
            let (target, context) = (fs::target(call, file), call.disk().context);
            file.is(":memory:")
                || target.created_by_call
                || target.local().is_some_and(|path| context.is_disposable(path) && !context.in_project(path))
        });
    if !is_scratch {
        options.values("-cmd -c").chain(&options.operands).for_each(|statements| sql(call, &statements.text));
        exec::follow_input(call, |call, statements| sql(call, &statements.text));
    }
    true
}

/// With `--clean`, a dump starts by dropping what it is about to make.
fn dump(call: &mut Call) -> bool {
    let options = Options::parse(call.args, "-f -h -p -U -d -t -n -F --file");
    if options.has("-c --clean") {
        let statements = Value::from(format!("DROP TABLE {UNKNOWN_MARK};"));
        match options.value("-f --file") {
            Some(file) => fs::write(call, file, &statements, WriteMode::Replace),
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
