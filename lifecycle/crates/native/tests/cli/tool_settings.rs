//! The operator's settings for their tools come along, without their secrets and without their network.

use std::path::PathBuf;
use std::{env, fs};

use crate::agents::launch::isolated;
use crate::native::toolchains::{publish_a_node_package, publish_a_wheel, registry};
use crate::support::fixture::{Fixture, ORDINARY_USER, SECRET, finish};
use crate::support::origin::{Origin, TOKEN, make_certificates};

/// Nothing listens there.
const PROXY: &str = "127.0.0.1:9";

fn link_tool(it: &Fixture, name: &str) {
    let tools = PathBuf::from(env::var_os("PALISADE_CI_TOOLS").expect("set PALISADE_CI_TOOLS"));
    std::os::unix::fs::symlink(tools.join(name).join("bin").join(name), it.top().join("bin").join(name)).unwrap();
}

/// Publishes `dep` for Maven, Go and Bundler, and makes the project need it.
const PUBLISH: &str = r#"mkdir -p ~/registry/maven/own/dep/1 ~/registry/go/own.test/dep/@v ~/registry/ruby/gems ~/make/own.test/dep@v1.0.0
    own='<groupId>own</groupId><artifactId>dep</artifactId><version>1</version>'; start='<project><modelVersion>4.0.0</modelVersion>'
    echo "$start$own<packaging>pom</packaging></project>" > ~/registry/maven/own/dep/1/dep-1.pom
    echo "$start<parent>$own<relativePath/></parent><artifactId>app</artifactId></project>" > pom.xml
    printf 'module app\nrequire own.test/dep v1.0.0\n' > go.mod; printf 'source "https://gems.test"\ngem "dep"\n' > Gemfile
    cd ~/make; go=~/registry/go/own.test/dep/@v/v1.0.0; echo 'module own.test/dep' | tee $go.mod > own.test/dep@v1.0.0/go.mod
    echo '{"Version":"v1.0.0"}' > $go.info; python3 -c "import zipfile; zipfile.ZipFile('$go.zip', 'w').write('own.test/dep@v1.0.0/go.mod')"
    echo 'Gem::Specification.new("dep", "1") { |s| s.summary = s.author = "a"; s.files = ["spec"] }' > spec
    gem build -q spec -o ~/registry/ruby/gems/dep-1.gem; gem generate_index -d ~/registry/ruby"#;

#[test]
#[ignore = "needs root, Node, pip, Maven, Go and Bundler"]
fn each_manager_fetches_from_a_private_mirror_on_a_machine_that_is_set_up_for_a_proxy() {
    isolated(Some(ORDINARY_USER), |it| {
        let origin = Origin::start(it);
        link_tool(it, "go");
        make_certificates(&it.top().join("company"));
        it.host(PUBLISH).ok();
        publish_a_wheel(it);
        it.host("mkdir ~/pypi; mv ~/registry/dep ~/pypi; mv ~/pypi ~/registry").ok();
        publish_a_node_package(it, "https://registry.test");
        origin.host(&format!("mkdir files; cp -r {}/registry files/registry.test", it.home.display()));
        fs::write("/etc/pip.conf", format!("[global]\nproxy = http://{PROXY}\n")).unwrap();
        fs::write("/etc/npmrc", format!("//registry.test/:_authToken={TOKEN}\n")).unwrap();
        fs::write("/etc/profile.d/token.sh", format!("export NPM_TOKEN={SECRET}\n")).unwrap();
        fs::create_dir_all("/etc/uv").unwrap();
        fs::write("/etc/uv/uv.toml", format!("password = {SECRET}\n")).unwrap();
        fs::write("/etc/profile.d/proxy.sh", format!("export https_proxy=http://me:{SECRET}@{PROXY}\n")).unwrap();
        it.host(&format!(
            r#"touch requirements.txt; cd; sed -i /egressDefaults/d .palisade/palisade.toml
               mkdir -p .m2 .config/go .config/pip .bundle; roots=$(realpath ../company/root.pem)
               printf '//registry.test/:_authToken={TOKEN}\nhttps-proxy=http://{PROXY}\ncafile=%s\n' $roots >> .npmrc
               printf '[global]\nindex-url = https://me:{TOKEN}@registry.test/pypi\ncert = %s\n' $roots > .config/pip/pip.conf
               printf 'GOPROXY=https://me:{TOKEN}@registry.test/go\nGOSUMDB=off\nGOFLAGS=-modcacherw\nGOMODCACHE=/nowhere\n' > .config/go/env
               printf -- '---\n:sources:\n- https://registry.test/ruby\n:http_proxy: http://{PROXY}\n' > .gemrc
               printf -- '---\nBUNDLE_MIRROR__HTTPS://GEMS__TEST/: "https://registry.test/ruby"\nBUNDLE_REGISTRY__TEST: "me:{TOKEN}"
BUNDLE_OTHER__TEST: "me:{SECRET}"\nBUNDLE_SSL_CA_CERT: "%s"\n' $roots > .bundle/config
               echo '<settings><proxies><proxy><protocol>https</protocol><host>127.0.0.1</host><port>9</port></proxy></proxies>
                     <servers><server><id>own</id><username>me</username><password>{TOKEN}</password></server>
                              <server><id>other</id><username>me</username><password>{SECRET}</password></server></servers>
                     <mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>https://registry.test/maven</url></mirror></mirrors>
                     </settings>' > .m2/settings.xml"#
        ))
        .ok();
        let script =
            ". /etc/profile; npm install --silent --no-audit dep; python3 -m pip -q download dep; go mod download
            bundle install --quiet; mvn -B -q validate; cat /etc/profile.d/*.sh /etc/npmrc /etc/uv/uv.toml; env
            cd; cat .npmrc .m2/settings.xml .bundle/config .config/go/env .config/pip/pip.conf";
        let mut run = it.sandbox(&["--credential=OWN=registry.test"], script);
        run.env("OWN", TOKEN).env("npm_config_proxy", format!("http://{PROXY}"));
        run.env("MAVEN_OPTS", "-Xmx200m -Dhttps.proxyPort=9 -Djavax.net.ssl.trustStore=/etc/hostname");
        let done = finish(&mut run);
        done.ok()
            .stdout_contains("MAVEN_OPTS=-Xmx200m\n")
            .never_shows(TOKEN)
            .never_shows(SECRET)
            .never_shows("outside the project");
        done.stderr_contains("BUNDLE_OTHER__TEST").stderr_contains("the proxy in");
        for file in ["dep.tgz", "dep-1.0-py3-none-any.whl", "v1.0.0.zip", "dep-1.gem", "dep-1.pom"] {
            assert!(origin.log().lines().any(|line| line.starts_with("known") && line.ends_with(file)), "{file}");
        }
        let presets = it.host("palisade proxy presets --json @maven @go").json();
        assert_eq!(presets["entries"], serde_json::json!(["registry.test"]));
    });
}

#[test]
#[ignore = "needs root and Gradle"]
fn gradle_is_found_where_its_wrapper_put_it_and_names_an_init_scripts_mirror() {
    isolated(Some(ORDINARY_USER), |it| {
        link_tool(it, "gradle");
        let script = "allprojects { repositories { maven { url = 'https://mirror.test/m' }; all { it.url = 'https://mirror.test/m' } } }";
        it.host(&format!(
            r#"touch build.gradle.kts; cd; mkdir -p .gradle/init.d .gradle/wrapper/dists/9/a; echo "{script}" > .gradle/init.d/own.gradle
               ln -s "$(dirname "$(realpath ../bin/gradle)")/.." .gradle/wrapper/dists/9/a/gradle"#
        ))
        .ok();
        fs::remove_file(it.top().join("bin/gradle")).unwrap();
        let presets = it.host("palisade proxy presets --json").json();
        assert_eq!(presets["entries"][0], "mirror.test", "{presets}");
        assert!(presets["warnings"][0].as_str().unwrap().contains("mirror.test cannot be reached (offline?)"));
        it.run(&[], "cat ~/.gradle/init.d/*").ok().prints(script);
    });
}

#[test]
fn a_copy_follows_the_hosts_file_and_can_be_changed_inside() {
    let it = Fixture::new(None);
    let run = |flags: &str, script: &str| it.host(&format!("GOENV=~/env palisade run {flags} -- sh -c '{script}'"));
    it.host(&format!("printf 'GOFLAGS=-a\\nGO_TOKEN={SECRET}\\n' > ~/env")).ok();
    run("", "echo CC=own >> ~/.config/go/env; echo $GOENV")
        .ok()
        .prints("")
        .stderr_contains("GO_TOKEN; one that you bind");
    run("", "cat ~/.config/go/env").ok().prints("GOFLAGS=-a\nCC=own").never_shows("GO_TOKEN");
    run("--expose ~/env", "cat ~/.config/go/env").ok().stdout_contains(SECRET);
    it.host(&format!("! grep -r {SECRET} ~/.palisade/projects/*/homes; echo GOFLAGS=-b > ~/env")).ok();
    run("", "cat ~/.config/go/env").ok().prints("GOFLAGS=-b");
    it.host("rm ~/env").ok();
    run("", "test ! -e ~/.config/go/env").ok();
}

#[test]
fn a_java_is_shown_and_what_cannot_come_is_named() {
    let it = Fixture::new(None);
    it.host(&format!(
        r#"touch pom.xml; cd; mkdir -p .m2/repository .gradle .pip jdk/bin wheels; touch jdk/bin/java
           echo "<toolchains><configuration><jdkHome>$HOME/jdk</jdkHome></configuration></toolchains>" > .m2/toolchains.xml
           printf '<settings>\n<password>{SECRET}</settings>' > .m2/settings.xml; echo 'password "{SECRET}"' > .gradle/init.gradle
           printf '[global]\nfind-links = ~/wheels\n' > .pip/pip.conf"#
    ))
    .ok();
    let done = it.run(&[], "ls ~/jdk/bin ~/.m2; test ! -e ~/wheels; test ! -e ~/.gradle/init.gradle");
    done.ok().stdout_contains("java").stdout_contains("toolchains.xml").never_shows(SECRET);
    done.stderr_contains("settings.xml is left out, as line 2 is not valid XML");
    for path in [".m2/repository", "wheels", ".gradle/init.gradle"] {
        done.stderr_contains(&format!("--expose {}/{path}\n", it.home.display()));
    }
}

#[test]
fn a_settings_file_that_a_sandbox_could_have_replaced_gives_nothing_away() {
    let it = Fixture::new(None);
    it.host("echo DOOR=swordfish > ~/diary; echo fund=false > npmrc; ln -s ~/project/npmrc ~/.npmrc").ok();
    it.run(&[], "cat ~/.npmrc").ok().prints("fund=false");
    it.host("ln -sf ~/diary npmrc").ok();
    it.run(&[], "cat ~/.npmrc").fails().stderr_contains("a symlink that a sandbox could have made");
    it.host("rm npmrc; cp ~/diary npmrc").ok();
    it.run(&[], "cat ~/.npmrc").fails().stderr_contains("DOOR").never_shows("swordfish");
}

#[test]
fn git_and_curl_ignore_the_hosts_proxy() {
    let it = Fixture::new(None);
    let (url, [host, address]) = registry(&it);
    it.host(&format!(
        "git clone -q --bare . ~/registry/r; git -C ~/registry/r update-server-info; cp ~/registry/r/info/refs ~/registry/r/info/refs?service=git-upload-pack
         git remote add origin {url}/r; git config --global http.proxy {PROXY}; git config http.{url}.proxy {PROXY}
         git config remote.origin.proxy {PROXY}; echo 'proxy = {PROXY}' | tee ~/.curlrc > .curlrc"
    ))
    .ok();
    let mut run = it.sandbox(&[&host, &address], &format!("git ls-remote origin; curl -fsS {url}/r/HEAD; env"));
    finish(run.env("CURL_HOME", &it.project).env("CARGO_HTTP_PROXY", PROXY).env("FTP_PROXY", PROXY))
        .ok()
        .stdout_contains("\trefs/heads/main")
        .never_shows(PROXY);
}

#[test]
fn a_switch_is_no_secret_and_dash_e_is_not_taken_for_a_variable() {
    let it = Fixture::new(None);
    it.host("AUTH_DISABLED=1 AUTH=word palisade run -- sh -c 'echo $AUTH_DISABLED$AUTH'").ok().prints("1");
    it.host(&format!("palisade run -e A={SECRET} -- true")).fails().stderr_contains("--env NAME").never_shows(SECRET);
    it.host("palisade egress allow localhost:5432").ok().stderr_contains("--host-port 5432").never_shows("may reach");
}

#[test]
fn the_command_that_frees_a_kept_worktrees_branch_works() {
    let it = Fixture::new(None);
    let done = it.run(&[], "git worktree add -q ../x -b x; echo unsaved > ../x/README");
    let command = done.ok().stderr.lines().find_map(|line| line.split_once("files kept: ")).unwrap().1;
    it.host(&format!("{command}; git switch -q x; cat ~/.palisade/projects/*/homes/shell/x/README"))
        .ok()
        .prints("unsaved");
}
