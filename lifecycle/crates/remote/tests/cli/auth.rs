//! `palisade auth`, against a stand-in for the console.

use serde_json::{Value, json};

use crate::remote::stand_ins::server::{Reply, Server};
use crate::remote::support::Home;

const FILE: &str = ".config/agro/console.json";
const TOKEN: &str = "mfc_whole_secret";

fn console() -> Server {
    Server::start(|request| match (request.method.as_str(), request.url.path()) {
        ("POST", "/api/cli/device") => Reply::json(
            200,
            json!({"device_code": "d", "user_code": 1234, "verification_uri": "https://a.test/go", "interval": 0.1}),
        ),
        ("POST", "/api/cli/device/token") if request.json() == json!({"device_code": "d"}) => {
            Reply::json(200, json!({"token": TOKEN, "tokenId": 9, "tokenPrefix": "mfc_who", "login": "cat"}))
        }
        _ if request.header("authorization") != format!("Bearer {TOKEN}") => {
            Reply::json(401, json!({"code": "unauthorized"}))
        }
        ("GET", "/api/me") => Reply::json(200, json!({"login": "cat", "role": "admin", "tokenPrefix": "mfc_who"})),
        ("DELETE", "/api/me/token") => Reply::json(200, json!({"ok": true})),
        _ => Reply::empty(404),
    })
}

fn stored(url: &str) -> Value {
    json!({"url": url, "token": TOKEN, "tokenId": "9", "tokenPrefix": "mfc_who", "login": "cat"})
}

#[test]
fn login_status_token_and_logout() {
    let (home, console) = (Home::new(), console());
    let url = &console.url;
    console.answer("POST /token", 2, Reply::json(400, json!({"error": {"code": "AUTHORIZATION_PENDING"}})));
    let said = home.run(&format!("auth login --url {url}//")).ok().stdout;
    assert_eq!(said, format!("Open https://a.test/go and enter the code 1234\nlogged in to {url} as cat\n"));
    assert_eq!(home.read(FILE), format!("{:#}\n", stored(url)));
    assert_eq!((home.mode(FILE), home.mode(".config/agro")), (0o600, 0o700));
    assert!(console.all().iter().all(|request| request.header("authorization").is_empty()));

    let status = format!("url: {url}\nlogin: cat\nrole: admin\norg: -\nsource: file\ntoken prefix: mfc_who\n");
    assert_eq!(home.run("auth status").ok().stdout, status);
    assert_eq!(home.run("auth token").ok().stdout, format!("{TOKEN}\n"));
    assert_eq!(home.run("auth logout").ok().stdout, format!("logged out of {url}\n"));
    for verb in ["auth status", "auth token", "auth logout", "node list"] {
        home.run(verb).fails("not logged in to agro-console: run palisade auth login");
    }
}

#[test]
fn a_login_that_is_not_approved_writes_no_file() {
    let (mut home, console) = (Home::new(), console());
    home.set("AGRO_CONSOLE_URL", &console.url);
    for (reply, complaint) in [
        (Reply::json(400, json!({"code": "access_denied", "message": "private"})), "denied: HTTP 400 access_denied\n"),
        (Reply::json(400, json!({"code": "expired_token"})), "expired"),
        (Reply::new(500, "text/html", "<html>"), "HTTP 500 no code"),
        (Reply::json(200, json!({"token": "t"})), "has no tokenId"),
        (Reply::empty(200), "is empty"),
    ] {
        console.answer("POST /token", 1, reply);
        home.run("auth login").fails(complaint);
    }
    // Five seconds more would be past the expiry, so there is no second poll.
    let grant =
        json!({"device_code": "d", "user_code": "u", "verification_uri": "v", "interval": 0.1, "expires_in": 5});
    console.answer("POST /device", 1, Reply::json(200, grant));
    console.answer("POST /token", 1, Reply::json(400, json!({"code": "slow_down"})));
    home.run("auth login").fails("expired");
    assert!(!home.path(FILE).exists());
}

#[test]
fn a_stored_token_goes_to_its_own_url_and_no_other() {
    let (mut home, own, other) = (Home::new(), console(), console());
    home.write(FILE, format!("\u{feff}{}\r\n", stored(&own.url)));
    home.set("AGRO_CONSOLE_URL", &other.url).set("AGRO_CONSOLE_TOKEN", "  ").set("HTTPS_PROXY", &other.url);
    home.write("work/.env", "AGRO_CONSOLE_TOKEN=planted");
    home.run("auth status").ok();
    own.answer("GET", 1, Reply::empty(307).with("Location", &format!("{}/api/me", other.url)));
    home.run("auth status").fails("HTTP 307");
    home.write(FILE, stored("http://console.test").to_string());
    home.run("auth status").fails("in the clear");
    assert!(other.all().is_empty());

    home.set("AGRO_CONSOLE_TOKEN", "from-env").run("auth status").fails("invalid or revoked");
    assert_eq!(other.all()[0].header("authorization"), "Bearer from-env");
    assert!(home.set("AGRO_CONSOLE_TOKEN", TOKEN).run("auth status").ok().stdout.contains("source: env\n"));
    home.run("auth logout").fails("token comes from AGRO_CONSOLE_TOKEN; unset it to log out");
    assert!(home.path(FILE).exists() && other.seen("DELETE").is_empty());
}

#[test]
fn logout_keeps_the_file_until_the_token_is_known_to_be_dead() {
    let (mut home, console) = (Home::new(), console());
    let folder = home.shown("xdg");
    home.set("XDG_CONFIG_HOME", folder).write("xdg/agro/console.json", stored(&console.url).to_string());
    console.answer("DELETE", 5, Reply::busy(503));
    home.run("auth logout").fails("HTTP 503 no code");
    console.answer("DELETE", 1, Reply::new(200, "text/html", "<html>"));
    home.run("auth logout").fails("a web page");
    console.answer("DELETE", 1, Reply::empty(401));
    assert_eq!(home.run("auth logout").ok().stdout, "token was already revoked; removed local credentials\n");
    assert!(!home.path("xdg/agro/console.json").exists());
}

#[test]
fn a_damaged_file_is_no_login_and_is_not_quoted() {
    let home = Home::new();
    for content in [format!("{{\"token\": \"{TOKEN}\"}}"), format!("\"{TOKEN}\""), "{".into()] {
        home.write(FILE, content);
        assert!(!home.run("auth token").fails("not logged in").stderr.contains(TOKEN));
    }
}
