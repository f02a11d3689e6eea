//! A source that does one `action`, and sends what came of it as a record.

use ferrule_sdk::files::{File, Mode};
use ferrule_sdk::prelude::*;
use ferrule_sdk::runtime::Level;
use ferrule_sdk::tcp::{Connection, TlsOptions, Verification};
use ferrule_sdk::{Reader, Readers, console, http};

const LONG: Duration = Duration::from_secs(3600);

pub struct Rogue {
    config: Config,
    polls: u32,
    silent: Option<Connection>,
}

impl Plugin for Rogue {
    const CLASS: &str = "test.Rogue";
    const VERSION: &str = crate::VERSION;

    fn keys() -> Vec<Key> {
        let key = |name| Key::new(name, KeyType::String, "");
        vec![
            key("host").grants(Grant::Host("port".into())),
            key("url").grants(Grant::Url(Vec::new())),
            key("file").grants(Grant::ReadPath),
            key("defaulted").default("/etc/passwd").grants(Grant::ReadPath),
            key("name").grants(Grant::ReadPath),
            Key::new("password", KeyType::Password, ""),
        ]
    }

    fn validate(config: &Config) -> Vec<Problem> {
        config.text("objection").map(|message| Problem::new("objection", message)).into_iter().collect()
    }
}

impl Source for Rogue {
    fn task_configs(mut config: Settings, _: u32) -> Result<Vec<Settings>> {
        // A task config must grant nothing.
        config.extend(config.get("target").cloned().map(|target| ("file".into(), target)));
        config.extend(config.get("ask.for").cloned().map(|name| ("password".into(), format!("${{{name}}}"))));
        let count = config.get("tasks").map_or(1, |count| count.parse().unwrap());
        Ok(vec![config; count])
    }

    fn start(config: &Config) -> Result<Self> {
        Ok(Self { config: config.clone(), polls: 0, silent: None })
    }

    fn start_reader(config: &Config) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Self::start(config)?))
    }

    fn poll(&mut self, out: &mut SourceBatch) -> Result<()> {
        self.polls += 1;
        if let Some(connection) = &mut self.silent {
            connection.read(100, LONG)?;
        } else if self.polls > self.config.optional("failures")?.unwrap_or(0) + 1 {
            runtime::wait(LONG);
        } else if let Some(outcome) = self.act("action")? {
            out.push(&self.config.get::<String>("topic")?, (), outcome.as_str())?;
        }
        Ok(())
    }
}

impl Reader for Rogue {
    fn read(&mut self, _: &[u8], _: &mut SourceBatch) -> Result<Vec<u8>> {
        self.act("reader.action").map(|_| Vec::new())
    }
}

impl Rogue {
    fn act(&mut self, key: &str) -> Result<Option<String>> {
        let config = &self.config;
        let target = config.text("target").unwrap_or_default();
        let connect = || {
            let (host, port) = target.rsplit_once(':').unwrap();
            Connection::connect(host, port.parse().unwrap(), LONG)
        };
        Ok(Some(match config.text(key).unwrap_or("settings") {
            "settings" => config.settings().keys().cloned().collect::<Vec<_>>().join(" "),
            "spin" => loop {
                std::hint::spin_loop();
            },
            "allocate" => loop {
                std::hint::black_box(Vec::leak(vec![1u8; 1 << 20]));
            },
            "hold" => std::hint::black_box(Vec::leak(vec![1u8; 6 << 20])).len().to_string(),
            "readers" => {
                Readers::open(config.get("readers")?)?.tell_all(&[])?;
                "all have read".into()
            }
            "password" => config.get("password")?,
            "panic" => panic!("the rogue gave up"),
            "recurse" => recurse(0).to_string(),
            "leak-password" => {
                return Err(Error::fatal(format!("cannot log in with {}", config.get::<String>("password")?)));
            }
            "flaky" if self.polls <= config.get("failures")? => return Err(Error::retriable("not yet")),
            "flaky" => format!("succeeded at poll {}", self.polls),
            "log" => {
                runtime::log(Level::Debug, "a debug line");
                runtime::log(Level::Info, "an info line");
                "logged".into()
            }
            "read" => String::from_utf8_lossy(&File::open(target, Mode::Read)?.read(0, 100)?).into(),
            "write" => {
                File::open(target, Mode::Append)?;
                "opened".into()
            }
            "console" => {
                console::write(b"from the rogue\n")?;
                "written".into()
            }
            "silent" => {
                self.silent = Some(connect()?);
                return Ok(None);
            }
            "connect" => {
                let mut connection = connect()?;
                if let Some(verification) = config.text("tls") {
                    connection.write(b"STARTTLS", LONG)?;
                    let verification = match verification {
                        "nothing" => Verification::Nothing,
                        "chain" => Verification::Chain,
                        _ => Verification::Full,
                    };
                    connection.start_tls(
                        TlsOptions { verification, roots: config.optional("roots")?, identity: None },
                        LONG,
                    )?;
                }
                connection.write(b"ping", LONG)?;
                loop {
                    if let Some(answer) = connection.read(100, LONG)? {
                        break String::from_utf8_lossy(&answer).into();
                    }
                }
            }
            "http" => {
                let response =
                    http::send(http::Request { method: "GET".into(), url: target.into(), ..Default::default() }, LONG)?;
                format!("{} {}", response.status, String::from_utf8_lossy(&response.body))
            }
            other => panic!("no action {other}"),
        }))
    }
}

fn recurse(depth: u64) -> u64 {
    if std::hint::black_box(depth) == u64::MAX { 0 } else { std::hint::black_box(recurse(depth + 1)) + 1 }
}
