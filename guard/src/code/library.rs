//! What the functions of these languages' standard libraries do.

use std::rc::Rc;

use super::Language;
use super::reader::{Item, Reader};
use crate::disk::Selection;
use crate::effect::{Route, WriteMode};
use crate::programs::{self, with_home};
use crate::value::{Secret, UNKNOWN_MARK, Value, is_one_of};

const DELETES_TREE: &str = "rmtree rm_rf rm_r remove_tree remove_dir remove_entry remove_entry_secure removeSync emptyDirSync emptyDir rimraf rimrafSync";
const MAKES_TEMPORARY: &str = "mkdtemp mkdtempSync mktmpdir TemporaryDirectory tempdir mkstemp mktemp NamedTemporaryFile \
                               tempfile tempnam makeTempFile makeTempFileSync makeTempDir makeTempDirSync";
const SPAWNS: &str = "system popen execSync spawn spawnSync execFile execFileSync check_call check_output Popen getoutput getstatusoutput \
                      shell_exec passthru capture2 capture3 popen3 execa execaSync execvp execv";
const PRINTS: &str =
    "print printf puts p pp pprint say echo log info warn error debug dir table die var_dump print_r var_export exit";
const READS: &str = "read_text read_bytes readFileSync readFile createReadStream readTextFile readTextFileSync file_get_contents readfile \
                     dotenv_values read_file slurp binread load_file";
const PASSES_ON: &str = "str String Path PosixPath PurePath Pathname new resolve abspath realpath normpath normalize absolute strip trim \
                         rstrip chomp toString to_s as_posix fspath decode encode list tuple";
const REVEALS_NOTHING: &str = "len length size bool Boolean keys exists existsSync isfile is_file defined isset empty startswith startsWith \
                               endswith includes has hasOwnProperty count hexdigest digest type any all getsize stat statSync sections";

/// Joins paths. An absolute one starts afresh.
pub(super) fn join<'v>(parts: impl IntoIterator<Item = &'v Value>) -> Value {
    parts.into_iter().fold(Value::default(), |path, part| {
        if path.text.is_empty() || part.text.starts_with('/') {
            part.clone()
        } else {
            Value::joined([&path, part], "/")
        }
    })
}

/// Fills `%s` and `{}` in.
pub(super) fn format(template: &Value, arguments: &[Item]) -> Value {
    arguments.iter().take(16).fold(template.clone(), |mut text, argument| {
        let at = ["%s", "{}"].iter().filter_map(|slot| text.text.find(slot)).min();
        text.origin.join(&argument.value.origin);
        at.inspect(|at| text.text.replace_range(*at..at + 2, &argument.value.text));
        text
    })
}

fn labelled<'i>(arguments: &'i [Item], label: &str) -> Option<&'i Item> {
    arguments
        .iter()
        .flat_map(|argument| [argument].into_iter().chain(&argument.members))
        .find(|item| item.label == label)
}

impl Reader<'_, '_, '_> {
    /// A name that is not called, or one that Ruby calls without parentheses.
    pub(super) fn property(&mut self, owner: Option<Item>, name: &str) -> Item {
        let module = owner.as_ref().map_or("", |owner| &owner.name);
        let value = match (module, name) {
            ("os" | "", "environ")
            | ("process" | "Deno" | "Bun", "env")
            | ("", "ENV" | "%ENV" | "$ENV" | "ENVIRON" | "$_ENV" | "$_SERVER") => {
                return Item { name: "environ".into(), ..self.call.environment().into() };
            }
            ("environ", _) if self.language == Language::JavaScript => self.call.variable(name),
            ("", "__file__" | "__filename" | "__FILE__") => {
                self.arguments.first().cloned().unwrap_or_else(Value::unknown)
            }
            ("", "__dirname" | "__dir__" | "__DIR__") => {
                join([&self.arguments.first().cloned().unwrap_or_else(Value::unknown), &"..".into()])
            }
            ("", "$0" | "$1" | "$2" | "$NF") if self.language == Language::Awk => {
                let line =
                    self.arguments.first().map(|input| input.with_text(input.text.lines().next().unwrap_or("\0")));
                let mut line = line.unwrap_or_else(Value::unknown);
                line.origin.secret = None;
                line
            }
            (_, "name" | "path" | "filename") if owner.as_ref().is_some_and(Item::is_temporary) => {
                return Item::temporary();
            }
            ("Tempfile", "new" | "create") => return Item::temporary(),
            (_, "ARGV" | "$ARGV") => return Item { name: "argv".into(), ..Item::unknown() },
            (_, "parent") => join([&owner.unwrap_or_default().value, &"..".into()]),
            (_, "parents") => owner.unwrap_or_default().value,
            (_, "length" | "size" | "keys") => return Item::harmless(),
            ("Dir", _) | (_, "rmtree" | "read") if self.language == Language::Ruby && owner.is_some() => {
                return self.function(owner, name, &[]);
            }
            _ => owner.map_or_else(Value::unknown, |owner| {
                if is_one_of(name, PASSES_ON) { owner.value } else { owner.value.transformed() }
            }),
        };
        Item { name: if name == "promises" { "fs" } else { name }.into(), ..value.into() }
    }

    pub(super) fn function(&mut self, owner: Option<Item>, name: &str, arguments: &[Item]) -> Item {
        let module = owner.as_ref().map_or("", |owner| &owner.name).to_owned();
        let positional: Vec<&Item> =
            arguments.iter().filter(|argument| argument.label.is_empty() || argument.label == "path").collect();
        let first = positional.first().map(|argument| argument.value.clone());
        let is_module =
            is_one_of(&module, "os shutil fs fse path File IO Dir FileUtils Deno io codecs Path Pathname glob")
                || owner.is_none();
        // The path is the first argument of a module's function, and the owner of a method.
        let owned = owner.as_ref().map(|owner| owner.value.clone());
        let subject = if is_module || owned.as_ref().is_some_and(|owner| owner.text == "\0") {
            first.clone().or(owned.clone())
        } else {
            owned.clone()
        };
        let subject = subject.unwrap_or_else(Value::unknown);
        let second =
            || positional.get(usize::from(is_module)).map_or_else(Value::default, |argument| argument.value.clone());
        match name {
            "require" | "__import__" | "import" | "import_module" => {
                let name = subject.text.trim_start_matches("node:").split(['/', '-']).next().unwrap_or_default();
                return Item { name: name.into(), ..Item::unknown() };
            }
            "get" | "fetch" if module == "environ" => {
                return self.index(owner.unwrap_or_default(), &first.unwrap_or_default());
            }
            "getenv" => {
                return first
                    .map_or_else(|| Value::secret(Secret::Environment), |name| self.call.variable(&name.text))
                    .into();
            }
            "copy" | "dict" | "to_h" | "toObject"
                if module == "environ" || positional.first().is_some_and(|first| first.is_environment()) =>
            {
                return Item { name: "environ".into(), ..self.call.environment().into() };
            }
            "sorted" | "list" if positional.first().is_some_and(|first| first.is_environment()) => {
                return Item::harmless();
            }
            "home" | "homedir" => return self.call.variable("HOME").into(),
            "getcwd" | "cwd" | "pwd" | "getwd" => return self.call.cwd().into(),
            "tmpdir" | "gettempdir" | "sys_get_temp_dir" => return self.call.variable("TMPDIR").into(),
            _ if is_one_of(name, MAKES_TEMPORARY) || (module == "Tempfile" && is_one_of(name, "new create open")) => {
                return Item::temporary();
            }
            "expanduser" | "expand_path" => return with_home(self.call, &subject).into(),
            "expandvars" => return subject.substituted("$HOME", &self.call.variable("HOME")).into(),
            "dirname" => return join([&subject, &"..".into()]).into(),
            "join" | "joinpath" | "resolve" | "Path" if is_module && !positional.is_empty() || name == "joinpath" => {
                let parts =
                    owned.iter().filter(|_| name == "joinpath").chain(positional.iter().map(|part| &part.value));
                return join(parts).into();
            }
            "Path" => return Value::from(".").into(),
            "format" | "sprintf" => {
                return format(&subject, &arguments[usize::from(owner.is_none()).min(arguments.len())..]).into();
            }
            "glob" | "rglob" | "iglob" | "globSync" | "iterdir" => {
                return self.matches(name, is_module, &subject, first.as_ref()).into();
            }
            "split" if subject.known().is_some() && (first.is_none() || module == "shlex") => return subject.into(),
            "chdir" => self.call.change_directory(&subject),
            "remove" | "delete"
                if !is_module
                    || (name == "delete" && module != "File")
                    || (owner.is_none() && self.language != Language::Python) => {}
            "unlink" | "unlinkSync" | "remove" | "delete" | "rm" | "rm_f" | "rmSync" | "rmdir" | "rmdirSync" => {
                let recursive = labelled(arguments, "recursive").is_some();
                if recursive || !name.starts_with("rmdir") {
                    self.delete(&subject, positional.first().copied(), recursive);
                }
            }
            _ if is_one_of(name, DELETES_TREE) => self.delete(&subject, positional.first().copied(), true),
            "exec" | "eval" if owner.is_none() && (self.language == Language::Python || name == "eval") => {
                return self.program(&subject.text);
            }
            "exec" | "run" | "call"
                if owner.is_none() || is_one_of(&module, "subprocess sp child_process cp shell shelljs Kernel") =>
            {
                return self.spawn(arguments, name != "exec" || self.language != Language::JavaScript);
            }
            _ if is_one_of(name, SPAWNS) => {
                return self.spawn(arguments, is_one_of(name, "system check_call passthru Popen"));
            }
            "execute" | "executescript" | "query" if let Some(statement) = &first => {
                if self.language != Language::Awk && !self.uses_scratch_database {
                    programs::database::sql(self.call, &statement.text);
                }
            }
            "connect" => {
                self.uses_scratch_database |=
                    first.is_some_and(|place| place.is(":memory:") || place.text.starts_with("/tmp/"))
            }
            "open" | "fopen" | "openSync" => {
                return self.open(
                    &subject,
                    &labelled(arguments, "mode").map_or_else(second, |mode| mode.value.clone()),
                    &positional,
                );
            }
            "read" | "readlines" | "foreach" | "file"
                if is_one_of(&module, "File IO Bun") || (self.language == Language::Php && owner.is_none()) =>
            {
                return self.read(&subject);
            }
            "ConfigParser" | "RawConfigParser" => return Item { name: "ConfigParser".into(), ..Item::unknown() },
            "read" if module == "ConfigParser" => return self.read(&first.unwrap_or_default()),
            // Most code only loads the file, so its content goes no further than the result.
            "config" if module == "dotenv" => {
                return self
                    .call
                    .read(
                        &first
                            .filter(|options| options.known().is_some_and(|path| !path.contains(' ')))
                            .unwrap_or(".env".into()),
                    )
                    .into();
            }
            "list" | "tuple"
                if let [list] = arguments
                    && list.name == "[" =>
            {
                return list.clone();
            }
            "dotenv_values" if first.is_none() => return self.read(&".env".into()),
            _ if is_one_of(name, READS) => return self.read(&subject),
            "write" if is_one_of(&module, "stdout stderr STDOUT STDERR $stdout") => self.print(arguments),
            "write" if !is_one_of(&module, "File IO Bun") => {
                self.call.reveal(&first.unwrap_or_default().without_single_credential(), Route::Printed)
            }
            "appendFileSync" | "appendFile" => self.call.write(&subject, &second(), WriteMode::Append),
            "writeFileSync" | "writeFile"
                if labelled(arguments, "flag").is_some_and(|flag| flag.value.text.contains(['a', 'x'])) =>
            {
                self.call.write(&subject, &second(), WriteMode::Append);
            }
            "input" | "FileInput" if labelled(arguments, "inplace").is_some_and(|it| !it.value.is("False 0")) => {
                let files = labelled(arguments, "files").or(positional.first().copied()).cloned().unwrap_or_default();
                let paths = if files.members.is_empty() { vec![files] } else { files.members };
                paths.iter().for_each(|path| self.call.write(&path.value, &Value::default(), WriteMode::Edit));
            }
            "write" | "write_text" | "write_bytes" | "writeFileSync" | "writeFile" | "writeTextFile"
            | "file_put_contents" | "truncate" | "truncateSync" => {
                self.overwrite(&subject, &second());
            }
            "copy" | "copy2" | "copyfile" | "copytree" | "copyFileSync" | "cpSync" | "cp" | "cp_r" | "move" | "mv"
            | "rename" | "renameSync"
                if is_module && positional.len() > 1 =>
            {
                let program = if name.starts_with('c') { "cp" } else { "mv" };
                self.call.run(&[program.into(), "-R".into(), "--".into(), subject, second()]);
            }
            "dump" if positional.get(1).is_some_and(|file| file.name == "stdout") => self.print(arguments),
            _ if is_one_of(name, PRINTS) => {
                self.print(arguments);
                return Value::joined(arguments.iter().map(|argument| &argument.value), " ").into();
            }
            "post" | "put" | "urlopen" | "fetch" | "send" | "sendall" => {
                arguments.iter().for_each(|argument| {
                    self.call.reveal(&argument.value.clone().without_single_credential(), Route::Uploaded)
                });
                return Value::downloaded().into();
            }
            _ if is_one_of(name, REVEALS_NOTHING) => return Item::harmless(),
            _ if is_one_of(name, PASSES_ON) => return subject.into(),
            _ => {
                // A single credential that is handed to a function is being used, unless the function only reformats it.
                let reformats = is_one_of(name, "repr dumps stringify inspect join b64encode btoa from Dumper");
                let mut result = owned.map_or_else(Value::unknown, |owner| owner.transformed());
                for argument in arguments.iter().filter(|argument| argument.label != "env") {
                    let value = argument.value.transformed();
                    result.origin.join(&if reformats { value } else { value.without_single_credential() }.origin);
                }
                return result.into();
            }
        }
        Item::unknown()
    }

    fn matches(&mut self, function: &str, is_module: bool, subject: &Value, pattern: Option<&Value>) -> Value {
        let (root, names) = match pattern {
            Some(pattern) if !is_module => (subject.clone(), pattern.text.clone()),
            Some(pattern) => {
                let pattern = with_home(self.call, pattern);
                let wild = pattern.text.find(['*', '?', '[']).unwrap_or(pattern.text.len());
                match pattern.text[..wild].rfind('/') {
                    Some(at) => (pattern.with_text(&pattern.text[..=at]), pattern.text[at + 1..].into()),
                    None => (".".into(), pattern.text),
                }
            }
            None => (subject.clone(), "*".into()),
        };
        let mut selection = Selection::of([names.as_str()].into_iter(), std::iter::empty(), self.call.budget());
        selection.depth = 1..=if function == "rglob" || names.contains('/') { usize::MAX } else { 1 };
        root.beneath(Rc::new(selection))
    }

    fn delete(&mut self, subject: &Value, argument: Option<&Item>, recursive: bool) {
        match argument.filter(|argument| !argument.members.is_empty() && argument.value == *subject) {
            Some(list) => list.members.iter().for_each(|member| self.call.delete(&member.value, recursive)),
            None => self.call.delete(subject, recursive),
        }
    }

    fn print(&mut self, arguments: &[Item]) {
        let mut output = Value::joined(
            arguments.iter().filter(|argument| argument.label != "file").map(|argument| &argument.value),
            " ",
        );
        if output.text.contains(UNKNOWN_MARK) {
            output.origin.join(&self.untracked_secret);
        }
        self.call.print(&output.line());
    }

    pub(super) fn read(&mut self, path: &Value) -> Item {
        let content = self.call.read(path);
        self.untracked_secret.secret = self.untracked_secret.secret.take().or(content.origin.secret.clone());
        if content.origin.file.is_some() && self.read_files.len() < 64 {
            self.read_files.push(path.text.clone());
        }
        content.into()
    }

    /// A file that the code has read first is being edited.
    fn overwrite(&mut self, path: &Value, content: &Value) {
        let mode = if self.read_files.contains(&path.text) { WriteMode::Edit } else { WriteMode::Replace };
        self.call.write(path, content, mode);
    }

    fn open(&mut self, path: &Value, mode: &Value, positional: &[&Item]) -> Item {
        let (path, mode) = match self.language {
            // `open HANDLE, ">", path`, or with the mode in front of the path.
            Language::Perl => {
                let spec = Value::joined(positional.iter().skip(1).map(|argument| &argument.value), "");
                let mode = if spec.text.starts_with(">>") {
                    "a"
                } else if spec.text.starts_with('>') {
                    "w"
                } else {
                    "r"
                };
                (spec.with_text(spec.text.trim_start_matches(['<', '>', ' '])), mode)
            }
            _ => (path.clone(), mode.text.as_str()),
        };
        match mode.chars().next() {
            Some('w') => self.overwrite(&path, &Value::unknown()),
            Some('a' | 'x') => self.call.write(&path, &Value::default(), WriteMode::Append),
            _ => {
                let content = self.read(&path);
                if mode.contains('+') {
                    self.call.write(&path, &Value::default(), WriteMode::Edit);
                }
                return content;
            }
        }
        Item::unknown()
    }

    /// Runs a string in a shell, or a list as a program. Its output is printed if it `inherits`, else returned.
    pub(super) fn spawn(&mut self, arguments: &[Item], inherits: bool) -> Item {
        let positional = || arguments.iter().filter(|argument| argument.label.is_empty() || argument.label == "args");
        let is_options = |item: &&Item| item.name == "{" || item.members.iter().any(|member| !member.label.is_empty());
        let words: Vec<Value> = positional()
            .filter(|item| !is_options(item))
            .flat_map(|item| match item.members.as_slice() {
                [] => vec![item.value.clone()],
                members => members.iter().map(|member| member.value.clone()).collect(),
            })
            .collect();
        let output = self.call.scoped(|call| {
            labelled(arguments, "cwd").inspect(|directory| call.change_directory(&directory.value));
            call.output_of(|call| match words.as_slice() {
                [code, ..] if words.len() == 1 || code.text.contains(' ') => call.shell(code),
                _ => call.run(&words),
            })
        });
        let is_captured = labelled(arguments, "capture_output").or(labelled(arguments, "stdout")).is_some();
        if (inherits && !is_captured) || labelled(arguments, "stdio").is_some() {
            self.call.print(&output);
        }
        output.with_text(output.text.trim_end()).into()
    }
}
