//! A set of checked parameters, and the settings that they come to.

use super::{Effect, Module, Param, Section, Settings, Value, find};
use crate::diagnostic::{Warning, quoted};
use crate::source::Span;

/// At most one value for each parameter, in the order of the table.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Values(Vec<Setting>);

#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub(crate) param: &'static Param,
    pub(crate) value: Value,
    /// Where the parameter was named.
    pub(crate) name: Span,
}

/// Settings are equal if they say the same, wherever they stand.
impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        (self.param, &self.value) == (other.param, &other.value)
    }
}

impl Values {
    pub(crate) fn set(&mut self, setting: Setting) {
        let place = |setting: &Setting| std::ptr::from_ref(setting.param);
        match self.0.binary_search_by_key(&place(&setting), place) {
            Ok(index) => self.0[index] = setting,
            Err(index) => self.0.insert(index, setting),
        }
    }

    pub(crate) fn get(&self, param: &Param) -> Option<&Setting> {
        self.iter().find(|setting| setting.param == param)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.0.iter()
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Param) -> bool) {
        self.0.retain(|setting| keep(setting.param));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// These values, except where `winners` has one.
    pub(crate) fn overlaid(&self, winners: &Self) -> Self {
        let mut all = self.clone();
        for setting in winners.iter() {
            all.set(setting.clone());
        }
        all
    }

    /// Those that the kernel keeps for a whole network.
    pub(crate) fn network_wide(&self) -> Self {
        let is_wide = |setting: &&Setting| {
            setting.param.yaml.is_some_and(|name| name.section == Section::Tunables)
        };
        Self(self.iter().filter(is_wide).cloned().collect())
    }

    /// The settings, with a warning for each value that had to be adjusted.
    pub(crate) fn settings(&self) -> (Settings, Vec<(&'static Param, Warning)>) {
        let mut settings = Settings::default();
        for Setting { param, value, .. } in self.iter() {
            if value.number().is_none_or(|number| number >= param.unset_below) {
                settings.set(param, value.clone());
            }
        }
        let adjustments = self.fit_credits(&mut settings);
        (settings, adjustments)
    }

    /// Sites run for years with credits that the kernel adjusts without a word. Refusing those
    /// files would help nobody, so the same adjustments are made, and reported.
    fn fit_credits(&self, settings: &mut Settings) -> Vec<(&'static Param, Warning)> {
        let mut warnings = Vec::new();
        let mut fit = |module: Module, name, value: &mut Option<u32>, low: u32, high: u32, rule| {
            let setting = find(module, name).and_then(|param| self.get(param));
            if let (Some(value), Some(setting)) = (value, setting) {
                let fitted = (*value).max(low).min(high);
                if fitted != *value {
                    let message = format!("{} is {fitted} and not {value}: {rule}", quoted(name));
                    warnings.push((setting.param, Warning::new(setting.name.clone(), message)));
                    *value = fitted;
                }
            }
        };
        let within_credits = "it cannot exceed `credits`";
        let tcp = &mut settings.tcp;
        let most = tcp.credits.unwrap_or(u32::MAX);
        fit(Module::Tcp, "peer_credits", &mut tcp.peer_credits, 1, most, within_credits);

        let o2ib = &mut settings.o2ib;
        let most = o2ib.credits.unwrap_or(u32::MAX);
        let depth = "an o2ib queue is 8 to 255 deep";
        fit(Module::O2ib, "peer_credits", &mut o2ib.peer_credits, 8, 255, depth);
        fit(Module::O2ib, "peer_credits", &mut o2ib.peer_credits, 1, most, within_credits);
        if let Some(depth) = o2ib.peer_credits {
            let rule = "it is kept from half of `peer_credits` to one less than it";
            let mark = &mut o2ib.peer_credits_hiw;
            fit(Module::O2ib, "peer_credits_hiw", mark, depth / 2, depth - 1, rule);
        }
        warnings
    }
}

impl Setting {
    /// Why it has no effect, if it has none. YAML has its own names, so the one written is used.
    pub(crate) fn no_effect_warning(&self) -> Option<Warning> {
        let Effect::Ignored(reason) = self.param.effect else {
            return None;
        };
        let written = self.name.written().trim_matches(['"', '\'']);
        let key = self.param.yaml.map(|name| name.key).filter(|&key| key == written);
        let name = key.unwrap_or(self.param.name);
        Some(Warning::new(self.name.clone(), format!("`{name}` {reason}")))
    }

    pub(crate) fn spelling(&self) -> String {
        self.param.spell(&self.value)
    }
}
