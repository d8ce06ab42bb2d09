//! The `lnet` command.

fn main() -> std::process::ExitCode {
    lnet_cli::run(std::env::args_os().collect())
}
