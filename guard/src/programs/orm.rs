//! The commands of ORMs and migration tools that wipe a database.

use palisade_policies::guard::RuleId;

use crate::code::{self, Language};
use crate::eval::Call;
use crate::options::Options;
use crate::value::among;

pub(super) fn run(call: &mut Call) -> bool {
    let options = || Options::parse(call.args, "-c -e --schema --config --command --env --environment --file");
    let resets = match call.name {
        "prisma" => {
            if options().says("db execute") {
                super::database::sql(call, &call.input().text);
            }
            let options = Options::parse(call.args, "--schema");
            options.says("migrate reset")
                || (options.says("db push") && options.has("--force-reset --accept-data-loss"))
        }
        "rails" | "rake" => {
            let options = options();
            let wipes = |task: &str| {
                among(
                    task,
                    "db:drop db:drop:all db:reset db:purge db:schema:load db:structure:load db:migrate:reset db:truncate_all db:seed:replant db:setup",
                )
            };
            let empties = options.says("runner|r")
                && [".delete_all", ".destroy_all"].iter().any(|method| options.operand(1).contains(method))
                && !options.operand(1).contains("where");
            empties || options.operands.iter().any(|task| wipes(&task.text))
        }
        "artisan" | "sail" => options().says("migrate:fresh|migrate:reset|migrate:refresh|db:wipe"),
        "console" => {
            options().says("doctrine:database:drop|doctrine:schema:drop")
                || (options().says("doctrine:fixtures:load") && !options().has("--append"))
        }
        "manage.py" | "django-admin" => {
            let options = options();
            let snippet = options.value("-c --command").cloned();
            snippet.iter().for_each(|code| code::evaluate(call, Language::Python, code, &[]));
            let empties = snippet.is_some_and(|code| code.text.contains(".all().delete()"));
            empties
                || options.says("flush|reset_db|reset_schema")
                || (options.operand(0) == "migrate" && options.says("zero") && !options.has("--fake --plan"))
        }
        "drizzle-kit" => {
            options().says("drop") || (options().operand(0).starts_with("push") && options().has("--force"))
        }
        "supabase" => {
            options().says("db reset")
                || options().says("projects delete")
                || (options().says("stop") && options().has("--no-backup"))
        }
        "sequelize" | "sequelize-cli" => options().says("db:drop|db:migrate:undo:all"),
        "typeorm" | "typeorm-ts-node-commonjs" | "typeorm-ts-node-esm" | "mikro-orm" => {
            options().says("schema:drop|schema:fresh|migration:fresh")
        }
        "knex" => options().says("migrate:rollback") && options().has("--all"),
        "alembic" | "flask" => options().says("downgrade base"),
        "mix" => options().says("ecto.drop|ecto.reset"),
        "diesel" | "sqlx" => options().says("database|db reset|drop"),
        "dotnet" => options().says("database drop") || options().says("database update 0"),
        "flyway" | "liquibase" | "dbmate" | "goose" | "atlas" => options().says("clean|dropAll|drop-all|drop|reset"),
        _ => return false,
    };
    if resets && !options().is_dry_run() && !options().has("-h") && !is_for_tests(call) {
        call.destroys(RuleId::DatabaseReset, &Options::parse(call.args, "").operands);
    }
    true
}

/// Whether the call itself selects the framework's test environment, whose database every test run wipes.
fn is_for_tests(call: &Call) -> bool {
    let is_assigned =
        ["RAILS_ENV", "MIX_ENV"].iter().any(|name| call.assigned(name).is_some_and(|value| value.is("test")));
    is_assigned || call.args.iter().any(|word| word.is("RAILS_ENV=test --env=test --env=testing"))
}
