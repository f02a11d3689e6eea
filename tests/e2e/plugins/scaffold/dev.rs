//! `ferrule plugin dev`.

use super::Project;
use crate::support::*;

pub fn rebuilds_on_save_and_shows_the_records(project: &Project) {
    let mut command = project.command(env!("CARGO_BIN_EXE_ferrule"));
    command.args(["plugin", "dev"]);
    let mut dev = Process::spawn(command, &project.folder.join("dev.log"));
    let mut await_output = |words: &str| {
        wait_until(words, || {
            dev.assert_alive();
            dev.log().contains(words)
        });
    };
    await_output(&format!("{} 1: the *** is out", project.name));
    let source = project.read("src/lib.rs");
    std::fs::write(project.folder.join("src/lib.rs"), "not Rust").unwrap();
    await_output("The build has failed");
    std::fs::write(project.folder.join("src/lib.rs"), source.replace("***", "###")).unwrap();
    await_output(&format!("{} 1: the ### is out", project.name));
    dev.signal(Signal::TERM);
    assert!(dev.wait().success());
}
