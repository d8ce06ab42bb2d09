//! Loading: encodings, directories, order and limits.

use std::fs;

use lnet_config::{Config, ConfigError};

use crate::{assert_mentions, nids, warnings};

fn load(bytes: &[u8]) -> Result<Config, ConfigError> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("saved");
    fs::write(&path, bytes).unwrap();
    Config::load([path])
}

#[test]
fn utf16_is_read_in_either_order() {
    for (text, warns) in
        [("options lnet networks=tcp(ens2)\r\n", true), ("networks = 'tcp(ens2)'\r\n", false)]
    {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(order).collect();
            let config = load(&bytes).unwrap();
            assert_eq!(nids(&config), "10.2.0.5@tcp");
            assert_eq!(warnings(&config).contains("UTF-16"), warns);
            assert_mentions(&load(&bytes[2..]).unwrap_err().to_string(), "save it as UTF-8");
        }
    }
}

#[test]
fn a_stray_byte_does_no_harm_in_a_comment_and_is_refused_in_a_value() {
    let config = load(b"# Z\xfcrich\noptions lnet networks=tcp(ens2)\n").unwrap();
    assert_eq!((&*nids(&config), &*warnings(&config)), ("10.2.0.5@tcp", ""));
    assert_mentions(
        &load(b"options lnet networks=\x93tcp(ens2)\x94\n").unwrap_err().to_string(),
        "saved:1",
    );
}

#[test]
fn a_list_of_hosts_is_read_as_people_save_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}# rack 1\r\nn[1-2]\r\n\r\n n3, n4\t# spare\rn5";
    for bytes in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(lnet_config::read_nids(&file).unwrap(), ["n1", "n2", "n3", "n4", "n5"]);
    }
    fs::write(&file, "n1\nn[2-\n").unwrap();
    assert_mentions(&lnet_config::read_nids(&file).unwrap_err().to_string(), ":2");
}

#[test]
fn a_directory_is_its_conf_files_in_order() {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("20-host.conf", "options lnet networks=tcp(ens2)"),
        ("10-site.conf", "options lnet networks=tcp(eth0) accept_port=7988"),
        ("30-host.conf.rpmsave", "options lnet networks=tcp(ib0)"),
        (".40-hidden.conf", "options lnet accept_port=1"),
        ("50-broken.conf", "nouveau modeset=0"),
    ] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let config = Config::load([directory.path()]).unwrap();
    assert_eq!(nids(&config), "10.2.0.5@tcp");
    assert_eq!(config.lnet().accept_port, Some(7988));
    assert_mentions(&warnings(&config), "10-site.conf:1 is lost");
    assert_mentions(&warnings(&config), "50-broken.conf:1");
}

#[test]
fn a_later_file_wins_whatever_its_format() {
    let directory = tempfile::tempdir().unwrap();
    let paths = ["a.toml", "b.conf"].map(|name| directory.path().join(name));
    fs::write(
        &paths[0],
        "options ko2iblnd tos=106 ib_mtu=1024\noptions lnet ip2nets=\"tcp 1.*.*.*\"",
    )
    .unwrap();
    fs::write(&paths[1], "ip2nets = ''\nnetworks = 'o2ib'\n[o2ib]\ntos = -1").unwrap();
    let config = Config::load(&paths).unwrap();
    assert_eq!((config.o2ib().tos, config.o2ib().ib_mtu), (None, Some(1024)));
    assert_eq!(nids(&config), "10.1.0.5@o2ib");
}

#[test]
fn files_that_cannot_be_configs_are_refused_by_name() {
    let refusal = |bytes: &[u8]| load(bytes).unwrap_err().to_string();
    assert_mentions(&refusal(&vec![b'\n'; (16 << 20) + 1]), "saved is larger than 16 MiB");
    assert_mentions(&refusal(b"\x7fELF\x02\x01\x01\0"), "saved is not a text file");
    assert_mentions(
        &refusal(b"lnetctl net add --net tcp"),
        "not modprobe options, lnetctl YAML or TOML",
    );

    let empty = tempfile::tempdir().unwrap();
    assert_mentions(&Config::load([empty.path()]).unwrap_err().to_string(), "no *.conf file");
    assert_mentions(
        &Config::load([empty.path().join("absent")]).unwrap_err().to_string(),
        "absent: No such file",
    );
}

#[test]
fn a_file_that_sets_nothing_is_reported() {
    let config = load(b"# nothing yet\n").unwrap();
    assert!(!config.names_networks());
    assert_mentions(&warnings(&config), "saved holds no LNet setting");
}
