//! Turns the rows of the table into the list of parameters and the public structs of settings.

/// Defines `PARAMS`, a struct for each module, and `Settings`, which holds one of each struct.
macro_rules! parameters {
    ($(
        $(#[doc = $struct_doc:literal])+
        $module:path => $member:ident: $struct:ident {$(
            $($(#[doc = $doc:literal])+ $field:ident: $type:ty =)?
            $origin:ident($name:literal, $kind:expr) $(.$modifier:ident($($argument:expr)?))*;
        )+}
    )+) => {
        pub(super) static PARAMS: &[$crate::params::param::Param] = &[$($(
            $crate::params::param::Param::$origin($module, $name, $kind)
                $(.effect($crate::params::param::Effect::Sets(stringify!($field))))?
                $(.$modifier($($argument)?))*,
        )+)+];

        /// The documentation of each of `PARAMS`. It is empty for a row that declares no field.
        #[cfg(test)]
        pub(super) static DOCS: &[&str] = &[$($(concat!($($($doc),+)?),)+)+];

        /// Everything that a single parameter can set.
        #[derive(Clone, Debug, Default)]
        pub(crate) struct Settings {
            $(pub(crate) $member: $struct,)+
        }

        impl Settings {
            pub(super) fn set(
                &mut self,
                param: &$crate::params::param::Param,
                value: $crate::params::value::Value,
            ) {
                match (param.module, param.field()) {
                    $($($(($module, Some(stringify!($field))) => {
                        self.$member.$field = $crate::params::field::Field::from_value(value);
                    })?)+)+
                    _ => {}
                }
            }

            pub(super) fn get(
                &self,
                param: &$crate::params::param::Param,
            ) -> Option<$crate::params::value::Value> {
                match (param.module, param.field()) {
                    $($($(($module, Some(stringify!($field))) => {
                        self.$member.$field.as_ref().map($crate::params::field::Field::to_value)
                    })?)+)+
                    _ => None,
                }
            }
        }

        $(
            $(#[doc = $struct_doc])+
            #[derive(Clone, Debug, Default, PartialEq, Eq)]
            #[non_exhaustive]
            pub struct $struct {$($(
                $(#[doc = $doc])+
                #[doc = ""]
                #[doc = $crate::params::declare::origin_doc!($origin, $name)]
                pub $field: Option<$type>,
            )?)+}
        )+
    };
}

macro_rules! origin_doc {
    (kernel, $name:literal) => {
        concat!("The parameter is `", $name, "`.")
    };
    (toml_only, $name:literal) => {
        concat!("The parameter is `", $name, "`, which only TOML can set.")
    };
}

pub(super) use {origin_doc, parameters};
