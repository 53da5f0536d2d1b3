//! Each format loses its secrets and its network, and keeps the rest.

use palisade_system::operator::Operator;
use palisade_system::state::StateHome;

use super::*;

/// What becomes of `text` in the file `name`, and the secrets that are named.
fn carried(name: &str, text: &str) -> Result<(String, String)> {
    let files = CATALOG.files.iter().find(|files| files.lists(name)).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let (home, state) = (scratch.path().to_owned(), StateHome::at(scratch.path()).unwrap());
    let host = &Host { directory: home.clone(), home, variables: BTreeMap::new(), state, operator: Operator::ABSENT };
    let (is_stand_in, own) = (&|text: &str| text == "${BOUND}", files.own.as_deref().map(NameList::parse));
    let mut filter = Filter { host, has_authority: true, is_stand_in, own, found: Findings::default() };
    Ok((files.format.apply(text, &mut filter)?, filter.found.secrets.join(" ")))
}

/// A line that starts with `-|` is expected to go, one with `+|` to come, and any other to stay.
#[track_caller]
fn check(name: &str, secrets: &str, lines: &str) {
    let side = |own: &str, other: &str| {
        let lines = lines.lines().skip(1).filter(|line| !line.starts_with(other));
        String::from_iter(lines.map(|line| format!("{}\n", line.strip_prefix(own).unwrap_or(line))))
    };
    let (kept, named) = carried(name, &side("-|", "+|")).unwrap();
    let filled = |text: &str| String::from_iter(text.split_inclusive('\n').filter(|line| !line.trim().is_empty()));
    assert_eq!(filled(&kept), side("+|", "-|"));
    assert_eq!(named, secrets);
}

#[test]
fn npm() {
    check(
        ".npmrc",
        "//a.test/:_authToken _auth //c.test/:_authToken registry @x:registry @y:registry //a.test/:keyfile",
        r#"
save-exact = true
init-license=MIT
always-auth=true
@team:registry=https://a.test/
-|; old=hunter2
-|hunter2
-|//a.test/:_authToken=hunter2
-|_auth="hunter2"
//b.test/:_authToken=${BOUND}
-|//c.test/:_authToken=${UNSET}
-|registry=https://me:hunter2@a.test/ ; hunter2
+|registry=https://a.test/
-|@x:registry=https://me:hun/ter2@a.test/
-|@y:registry=https://me:hun,ter2@a.test/
@z:registry=https://me:${BOUND}@a.test/
-|//a.test/:keyfile=/etc/key
-|https_proxy=http://me:hunter2@proxy.test
-|prefix=~/.npm-global
-|cafile=/etc/company.pem
+|cafile=/run/palisade/trust/bundle.pem"#,
    );
}

#[test]
fn pip_and_go() {
    check(
        ".pip/pip.conf",
        "extra-index-url",
        "
[global]
-|proxy: proxy.test:8080
extra-index-url =
    https://a.test/simple
-|    https://hunter2@b.test/simple
+|    https://b.test/simple
timeout = 60",
    );
    check(
        ".config/go/env",
        "GOPROXY",
        "
-|GOPROXY=https://me:hunter2@a.test|direct
+|GOPROXY=https://a.test/|direct
GONOPROXY=own.test/*
-|GOMODCACHE=/data/go
GOFLAGS=-mod=mod",
    );
}

#[test]
fn yarn_conda_and_ruby() {
    check(
        ".yarnrc.yml",
        "npmAuthToken npmAuthIdent //c.test",
        r#"
-|httpsProxy: "http://proxy.test"
npmScopes:
  team:
    npmRegistryServer: "https://a.test"
-|    npmAuthToken: >-
-|      hunter2
-|npmRegistries:
-|  "//b.test":
-|    npmAuthIdent:
-|      me:hunter2
-|  //c.test: {npmAuthToken: hunter2}"#,
    );
    check(".yarnrc", "", "\n-|proxy \"http://proxy.test\"\n\"@team:registry\" \"https://a.test\"");
    check(
        ".condarc",
        "channels channels",
        "
channels:
-|  - https://a.test/t/hunter2/own # hunter2
+|  - https://a.test/own
-|  - https://b.test/q8Zr4TnW2xKv7LpB/own
+|  - https://b.test/hidden/own
  - defaults
-|proxy_servers:
-|  https: http://proxy.test
-|envs_dirs:
-|- /data/envs
ssl_verify: true",
    );
    check(
        ".gemrc",
        ":sources",
        "
---
:sources:
-|- https://hunter2@a.test/me/
+|- https://a.test/me/
-|:http_proxy: http://proxy.test
-|gem: --http-proxy http://proxy.test --no-document --user-install
+|gem: --no-document",
    );
    check(
        ".bundle/config",
        "BUNDLE_GEM__A__TEST BUNDLE_GEMS__A__APP",
        r#"
---
BUNDLE_JOBS: "4"
BUNDLE_PATH: "vendor/bundle"
BUNDLE_BUILD__PG: "--with-opt=3"
BUNDLE_MIRROR__HTTPS://A__TEST/: "https://b.test/gems"
-|BUNDLE_GEM__A__TEST: "swordfish"
-|BUNDLE_GEMS__A__APP: "me:swordfish"
BUNDLE_B__TEST: "me:${BOUND}""#,
    );
}

#[test]
fn cargo_and_uv() {
    let text = "[http]\nproxy = 'proxy.test:1'\ntimeout = 9\n[[index]]\nurl = 'sparse+https://me:hunter2@a.test/'\n\
                [a]\ntoken = 'hunter2'\nrunner = ['run', '--token', 'hunter2']\nflags = ['-C', 'lto']";
    let expected = "[http]\ntimeout = 9\n[[index]]\nurl = 'sparse+https://a.test/'\n[a]\nflags = ['-C', 'lto']";
    assert_eq!(carried(".cargo/config", text).unwrap().0.parse::<toml::Table>(), expected.parse());
    let text =
        "[env]\nAPI_TOKEN = { value = 'hunter2', force = true }\nDB_PW = 'hunter2'\nRUST_LOG = { value = 'debug' }";
    assert_eq!(
        carried(".cargo/config", text).unwrap().0.parse::<toml::Table>(),
        "env.RUST_LOG.value = 'debug'".parse()
    );
    assert_eq!(carried(".cargo/config", "\ntoken = hunter2").unwrap_err().to_string(), "line 2 is not valid TOML");
}

#[test]
fn gradle() {
    check(
        ".gradle/gradle.properties",
        "db.password nexusPass gpr.key mine",
        r#"
kotlin.code.style=official
-|org.gradle.jvmargs=-Xmx2g -Dhttps.proxyHost=proxy.test -Dhttp.nonProxyHosts="a b" \
-|    -Djavax.net.ssl.trustStorePassword=hunter2 -Ddb.password=hunter2 -Dfile.encoding=UTF-8
+|org.gradle.jvmargs=-Xmx2g -Dfile.encoding=UTF-8
-|systemProp.https.proxyPassword=hunter2
-|systemProp.javax.net.ssl.trustStore=/etc/company.jks
nexusUser=me
-|nexusPass : hunter2
+|nexusPass=placeholder
-|gpr.key=hun\
-|ter2
+|gpr.key=placeholder
-|mine swordfish
-|nexusUrl=https\://a.test/maven
+|nexusUrl=https://a.test/maven"#,
    );
    let script = |text: &str| carried(".gradle/init.gradle", text).is_ok();
    assert!(script("allprojects { repositories { maven { url 'https://a.test/' } } }"));
    for text in
        ["credentials { password 'a' }", "url 'https://me:a@a.test/'", "System.setProperty('http.proxyHost', 'a')"]
    {
        assert!(!script(text), "{text}");
    }
}

#[test]
fn maven() {
    check(
        ".m2/settings.xml",
        "password value url sonar.login",
        r#"
-|<?xml version="1.0" encoding="ISO-8859-1"?>
<settings xmlns="urn:settings">
-|  <localRepository>/data/m2</localRepository>
-|  <!-- <password>hunter2</password> -->
-|  <proxies><proxy><host>proxy.test</host></proxy></proxies>
  <servers>
-|    <server><id>a</id><username>me</username><password><![CDATA[hunter2]]></password></server>
-|    <server><id>b</id><configuration><httpHeaders><property><value>swordfish</value></property></httpHeaders></configuration></server>
    <server><id>c</id><username>me</username><password>${BOUND}</password></server>
  </servers>
-|  <mirrors><mirror><mirrorOf>*,!own</mirrorOf><url>https://me:hunter2@a.test/m</url></mirror></mirrors>
+|  <mirrors><mirror><mirrorOf>*,!own</mirrorOf><url>https://a.test/m</url></mirror></mirrors>
  <profiles><profile><properties>
    <maven.compiler.release>17</maven.compiler.release>
-|    <sonar.login>swordfish</sonar.login>
  </properties></profile></profiles>
</settings>"#,
    );
    assert_eq!(
        carried(".m2/settings.xml", "<a>\n<hunter2").map(drop).map_err(|it| it.to_string().contains("hunter2")),
        Err(false)
    );
}

#[test]
fn apt() {
    check(
        "/etc/apt/apt.conf",
        "",
        r#"
-|Acquire::http::Proxy "http://me:hunter2@proxy.test";
-|Acquire { https { Proxy::a.test "DIRECT"; Timeout "9"; }; };
+|Acquire { https { Timeout "9"; }; };
DPkg::Post-Invoke { "rm -f /a; true"; };"#,
    );
}
