//! The commands of ORMs and migration tools that wipe a database.

use palisade_effects::text::is_one_of;
use palisade_eval::options::Options;
use palisade_eval::{Call, env};
use palisade_policies::guard::RuleId;

use crate::code::{self, Language};

pub(crate) fn run(call: &mut Call) -> bool {
    let options = || Options::parse(call.args, "-c -e --schema --config --command --env --environment --file");
    let resets = match call.name {
        "prisma" => {
            if options().has_subcommand("db execute") {
                crate::statements::sql(call, &call.input().text);
            }
            let options = Options::parse(call.args, "--schema");
            options.has_subcommand("migrate reset")
                || (options.has_subcommand("db push") && options.has("--force-reset --accept-data-loss"))
        }
        "rails" | "rake" => {
            let options = options();
            let wipes = |task: &str| {
                is_one_of(
                    task,
                    "db:drop db:drop:all db:reset db:purge db:schema:load db:structure:load db:migrate:reset db:truncate_all db:seed:replant db:setup",
                )
            };
            let empties = options.has_subcommand("runner|r")
                && [".delete_all", ".destroy_all"].iter().any(|method| options.operand(1).contains(method))
                && !options.operand(1).contains("where");
            empties || options.operands.iter().any(|task| wipes(&task.text))
        }
        "artisan" | "sail" => options().has_subcommand("migrate:fresh|migrate:reset|migrate:refresh|db:wipe"),
        "console" => {
            options().has_subcommand("doctrine:database:drop|doctrine:schema:drop")
                || (options().has_subcommand("doctrine:fixtures:load") && !options().has("--append"))
        }
        "manage.py" | "django-admin" => {
            let options = options();
            let snippet = options.value("-c --command").cloned();
            snippet.iter().for_each(|code| code::evaluate(call, Language::Python, code, &[]));
            let empties = snippet.is_some_and(|code| code.text.contains(".all().delete()"));
            empties
                || options.has_subcommand("flush|reset_db|reset_schema")
                || (options.operand(0) == "migrate" && options.has_subcommand("zero") && !options.has("--fake --plan"))
        }
        "drizzle-kit" => {
            options().has_subcommand("drop") || (options().operand(0).starts_with("push") && options().has("--force"))
        }
        "supabase" => {
            options().has_subcommand("db reset")
                || options().has_subcommand("projects delete")
                || (options().has_subcommand("stop") && options().has("--no-backup"))
        }
        "sequelize" | "sequelize-cli" => options().has_subcommand("db:drop|db:migrate:undo:all"),
        "typeorm" | "typeorm-ts-node-commonjs" | "typeorm-ts-node-esm" | "mikro-orm" => {
            options().has_subcommand("schema:drop|schema:fresh|migration:fresh")
        }
        "knex" => options().has_subcommand("migrate:rollback") && options().has("--all"),
        "alembic" | "flask" => options().has_subcommand("downgrade base"),
        "mix" => options().has_subcommand("ecto.drop|ecto.reset"),
        "diesel" | "sqlx" => options().has_subcommand("database|db reset|drop"),
        "dotnet" => options().has_subcommand("database drop") || options().has_subcommand("database update 0"),
        "flyway" | "liquibase" | "dbmate" | "goose" | "atlas" => {
            options().has_subcommand("clean|dropAll|drop-all|drop|reset")
        }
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
        ["RAILS_ENV", "MIX_ENV"].iter().any(|name| env::assigned(call, name).is_some_and(|value| value.is("test")));
    is_assigned || call.args.iter().any(|word| word.is("RAILS_ENV=test --env=test --env=testing"))
}
