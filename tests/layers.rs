//! No source files of the core, of a driver or of the config crate import each other in a circle.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use syn::{Item, UseTree, visit::Visit};

type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each `use` calls a path here.
    imports: BTreeMap<String, Name>,
    mentions: Vec<Name>,
}

impl Module {
    fn import(&mut self, mut path: Name, tree: &UseTree) {
        let (ident, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.mentions.push(path),
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(name) => (&name.ident, &name.rename),
        };
        path.extend((ident != "self").then(|| ident.to_string()));
        let alias = if alias == "self" { path.last().unwrap().clone() } else { alias.to_string() };
        self.imports.insert(alias, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(Vec::new(), &item.tree);
    }

    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.push(path.segments.iter().map(|step| step.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

fn read(file: &Path, name: Name, modules: &mut BTreeMap<Name, Module>) {
    let source = syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap();
    let mut module = Module::default();
    module.visit_file(&source);
    for item in &source.items {
        let Item::Mod(child) = item else { continue };
        if child.content.is_none() && !["tests", "fuzzing"].iter().any(|test| child.ident == test) {
            let base = file.with_file_name(child.ident.to_string());
            let file = if base.is_dir() { base.join("mod.rs") } else { base.with_extension("rs") };
            read(&file, [&name[..], &[child.ident.to_string()]].concat(), modules);
        }
    }
    modules.insert(name, module);
}

/// The module that defines what `path` means in `module`, through any re-exports. `None` for
/// an item of another crate, or of `module` itself.
fn home(modules: &BTreeMap<Name, Module>, mut module: Name, path: &[String]) -> Option<Name> {
    for (index, step) in path.iter().enumerate() {
        let child = [&module[..], std::slice::from_ref(step)].concat();
        match step.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if modules.contains_key(&child) => module = child,
            _ => {
                let Some(import) = modules[&module].imports.get(step).filter(|to| to[0] != *step)
                else {
                    return (index > 0).then_some(module);
                };
                return home(modules, module.clone(), &[import, &path[index + 1..]].concat());
            }
        }
    }
    Some(module)
}

/// The modules that are left when those that use none of the rest, or that none uses, are taken away.
fn circles(root: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let mut modules = BTreeMap::new();
    read(root, Vec::new(), &mut modules);
    let mut uses = BTreeMap::new();
    for (name, module) in &modules {
        let homes = module.mentions.iter().filter_map(|path| home(&modules, name.clone(), path));
        let others = homes.filter(|home| home != name).map(|home| home.join("::"));
        uses.insert(name.join("::"), others.collect::<BTreeSet<_>>());
    }
    loop {
        let before = uses.clone();
        uses.retain(|name, used| {
            used.retain(|other| before.contains_key(other));
            !used.is_empty() && before.values().any(|used| used.contains(name))
        });
        if uses == before {
            return uses;
        }
    }
}

#[test]
fn the_core_the_drivers_and_the_config_have_no_circle() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let found = ["lnet-core", "lnd-tcp", "lnd-o2ib", "lnd-shm", "lnet-config"]
        .map(|name| (name, circles(&folder.join(name).join("src/lib.rs"))));
    assert!(found.iter().all(|(_, circles)| circles.is_empty()), "{found:?}");
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let folder = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("lib.rs", "mod a; mod b; mod c; pub use b::B;"),
        ("a.rs", "use crate::B; pub struct A(B);"),
        ("b.rs", "pub struct B(Box<super::a::A>);"),
        ("c.rs", "pub struct C(crate::a::A);"),
    ] {
        std::fs::write(folder.path().join(file), text).unwrap();
    }
    assert_eq!(circles(&folder.path().join("lib.rs")).into_keys().collect::<Vec<_>>(), ["a", "b"]);
}
