//! One possible state of the shell. A branch that cannot be decided leaves several.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use palisade_effects::disk::GlobOptions;
use palisade_effects::effect::Site;
use palisade_effects::value::Value;
use palisade_shell::limits::Budget;
use palisade_shell::syntax::Command;

/// More states than this are packed into fewer.
const STATES: usize = 12;
/// The values that one variable keeps through packing.
const VALUES: usize = 8;

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub(crate) struct State {
    /// The logical directory, as `$PWD` has it.
    pub(crate) cwd: Rc<Value>,
    pub(crate) variables: Rc<BTreeMap<Rc<str>, Variable>>,
    pub(crate) arguments: Rc<Vec<Value>>,
    /// Standard output so far, while it goes to a pipe or a substitution.
    pub(crate) captured: Rc<Value>,
    pub(crate) rarely_changed: Rc<RarelyChangedState>,
    pub(crate) options: ShellOptions,
    pub(crate) status: Status,
    pub(crate) flow: Flow,
    /// Whether paths exist, as tests on the way here have shown.
    pub(crate) existence: Vec<(Rc<Path>, bool)>,
}

/// Kept behind one pointer, so that a state is cheap to copy.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub(crate) struct RarelyChangedState {
    pub(crate) functions: BTreeMap<Rc<str>, Function>,
    /// What `local` has hidden in the running function.
    pub(crate) shadowed: Vec<(Rc<str>, Option<Variable>)>,
    pub(crate) directories: Vec<Rc<Value>>,
    pub(crate) traps: Vec<(Rc<Value>, std::ops::Range<usize>)>,
    pub(crate) site: Site,
    /// Paths in a container, with the host's paths behind them.
    pub(crate) mounts: Vec<(PathBuf, PathBuf)>,
    pub(crate) script_name: Option<Rc<Value>>,
}

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub(crate) struct Variable {
    /// One value, the members of an array, or none once unset.
    pub(crate) values: Rc<Vec<Value>>,
    pub(crate) exported: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub(crate) body: Rc<Command>,
    /// Its spans refer to other text than the call's.
    pub(crate) from_nested_source: bool,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.body, &other.body)
    }
}

impl Eq for Function {}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct ShellOptions {
    pub(crate) errexit: bool,
    pub(crate) nounset: bool,
    pub(crate) xtrace: bool,
    pub(crate) allexport: bool,
    pub(crate) noglob: bool,
    pub(crate) glob: GlobOptions,
    /// The environment was cleared, or is another machine's.
    pub(crate) own_environment: bool,
    /// Variables may have changed unseen, so no test rules out a branch.
    pub(crate) uncertain: bool,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Status {
    #[default]
    Unknown,
    Success,
    Failure,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Flow {
    #[default]
    Normal,
    Break,
    Continue,
    Return,
    Exit,
}

impl State {
    pub(crate) fn rarely_changed_mut(&mut self, budget: &Budget) -> &mut RarelyChangedState {
        let rarely_changed = &self.rarely_changed;
        budget.spend(
            rarely_changed.functions.len()
                + rarely_changed.shadowed.len()
                + rarely_changed.directories.len()
                + rarely_changed.traps.len(),
        );
        Rc::make_mut(&mut self.rarely_changed)
    }

    pub(crate) fn variables_mut(&mut self, budget: &Budget) -> &mut BTreeMap<Rc<str>, Variable> {
        if Rc::strong_count(&self.variables) > 1 {
            budget.spend(self.variables.len());
        }
        Rc::make_mut(&mut self.variables)
    }

    pub(crate) fn set(&mut self, name: &str, values: Vec<Value>, budget: &Budget) -> &mut Variable {
        let exports = self.options.allexport;
        let variable = self.variables_mut(budget).entry(name.into()).or_default();
        variable.values = Rc::new(values);
        variable.exported |= exports;
        variable
    }

    pub(crate) fn restore(&mut self, name: Rc<str>, earlier: Option<Variable>, budget: &Budget) {
        match earlier {
            Some(variable) => self.variables_mut(budget).insert(name, variable),
            None => self.variables_mut(budget).remove(&name),
        };
    }

    pub(crate) fn append_output(&mut self, output: &Value, budget: &Budget) {
        if !budget.spend_bytes(output.text.len()) {
            return;
        }
        if Rc::strong_count(&self.captured) > 1 {
            budget.spend_bytes(self.captured.text.len());
        }
        Rc::make_mut(&mut self.captured).push(output);
    }

    pub(crate) fn with_status(self, status: Status) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn known_to_exist(&self, path: &Path) -> Option<bool> {
        self.existence.iter().rev().find(|(known, _)| **known == *path).map(|(_, exists)| *exists)
    }

    pub(crate) fn note_existence(&mut self, path: &Path, exists: bool) {
        if self.existence.len() >= VALUES {
            self.existence.remove(0);
        }
        self.existence.push((path.into(), exists));
    }

    fn same_apart_from_existence(&self, other: &Self) -> bool {
        (self.status, self.flow, self.options) == (other.status, other.flow, other.options)
            && self.cwd == other.cwd
            && self.captured == other.captured
            && self.arguments == other.arguments
            && self.rarely_changed == other.rarely_changed
            && self.variables == other.variables
    }
}

/// Drops duplicates, and packs what is left if it is still too many.
pub(crate) fn merge_states(states: Vec<State>, budget: &Budget) -> Vec<State> {
    if states.len() < 2 {
        return states;
    }
    let mut distinct: Vec<State> = Vec::new();
    for state in states {
        if !budget.spend(distinct.len() * (1 + state.variables.len() / 16 + state.captured.text.len() / 512)) {
            return Vec::new();
        }
        match distinct.iter_mut().find(|kept| kept.same_apart_from_existence(&state)) {
            Some(kept) => kept.existence.retain(|known_to_exist| state.existence.contains(known_to_exist)),
            None => distinct.push(state),
        }
    }
    if distinct.len() <= STATES {
        return distinct;
    }
    let flows = [Flow::Normal, Flow::Break, Flow::Continue, Flow::Return, Flow::Exit];
    flows
        .into_iter()
        .flat_map(|flow| pack(&distinct.iter().filter(|state| state.flow == flow).collect::<Vec<_>>(), budget))
        .collect()
}

/// Keeps every value of every variable but forgets which went together: the nth state takes each nth value.
fn pack(states: &[&State], budget: &Budget) -> Vec<State> {
    let Some(&first) = states.first() else { return Vec::new() };
    let overflowed = |values: &mut dyn Iterator<Item = &Value>| {
        let mut value = Value::unknown();
        values.for_each(|other| value.origin.join(&other.origin));
        value.origin.overflowed = true;
        value.transformed()
    };
    let cwds = choices(states.iter().map(|state| state.cwd.clone()), |rest| {
        Rc::new(overflowed(&mut rest.iter().map(|cwd| &**cwd)))
    });
    let arguments = choices(states.iter().map(|state| state.arguments.clone()), |rest| {
        Rc::new(vec![overflowed(&mut rest.iter().flat_map(|values| values.iter()))])
    });
    let names: BTreeSet<&Rc<str>> = states.iter().flat_map(|state| state.variables.keys()).collect();
    budget.spend(names.len() * states.len() * 2);
    let variables: Vec<(&Rc<str>, Vec<Option<Variable>>)> = names
        .into_iter()
        .map(|name| {
            let rest = |rest: &[Option<Variable>]| {
                let values = &mut rest.iter().flatten().flat_map(|variable| variable.values.iter());
                Some(Variable { values: Rc::new(vec![overflowed(values)]), exported: true })
            };
            (name, choices(states.iter().map(|state| state.variables.get(name).cloned()), rest))
        })
        .collect();
    // Definitions cannot be summed up, so too many different ones end the evaluation.
    let definitions = choices(states.iter().map(|state| state.rarely_changed.clone()), |_| {
        budget.exhaust();
        first.rarely_changed.clone()
    });
    let mut captured = Value::unknown();
    states.iter().for_each(|state| captured.origin.join(&state.captured.origin));
    let any = |option: fn(&ShellOptions) -> bool| states.iter().any(|state| option(&state.options));
    let options = ShellOptions {
        errexit: !any(|options| !options.errexit),
        nounset: !any(|options| !options.nounset),
        noglob: !any(|options| !options.noglob),
        xtrace: any(|options| options.xtrace),
        uncertain: true,
        ..first.options
    };
    let counts =
        variables.iter().map(|(_, values)| values.len()).chain([cwds.len(), arguments.len(), definitions.len()]);
    let packed = |n: usize| State {
        cwd: nth(&cwds, n),
        variables: Rc::new(
            variables.iter().filter_map(|(name, values)| Some((Rc::clone(name), nth(values, n)?))).collect(),
        ),
        arguments: nth(&arguments, n),
        captured: Rc::new(captured.clone()),
        rarely_changed: nth(&definitions, n),
        options,
        status: Status::Unknown,
        flow: first.flow,
        existence: Vec::new(),
    };
    (0..counts.max().unwrap_or(1)).map(packed).collect()
}

fn nth<T: Clone>(choices: &[T], n: usize) -> T {
    choices[n.min(choices.len() - 1)].clone()
}

fn choices<T: PartialEq>(all: impl Iterator<Item = T>, sum_up: impl FnOnce(&[T]) -> T) -> Vec<T> {
    let mut distinct = Vec::new();
    for choice in all {
        if !distinct.contains(&choice) {
            distinct.push(choice);
        }
    }
    if distinct.len() > VALUES {
        let rest = distinct.split_off(VALUES - 1);
        distinct.push(sum_up(&rest));
    }
    distinct
}
