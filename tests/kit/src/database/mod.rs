//! A real MySQL, MariaDB or PostgreSQL server, driven through its own command-line client.

mod replication;

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use rustix::process::{Signal, geteuid};

use crate::folders::scratch_for_any_user;
use crate::{Pki, Process, chosen_version, free_port, output_of, tool, wait_until};

pub(crate) const NOBODY: u32 = 65_534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    MySql,
    MariaDb,
    Postgres,
}

pub struct Database {
    pub engine: Engine,
    pub port: u16,
    /// These flags hold from the next start.
    pub flags: Vec<String>,
    process: Option<Process>,
    dir: tempfile::TempDir,
}

impl Database {
    /// This user may do anything.
    pub const USER: &str = "ferrule";
    pub const PASSWORD: &str = "database-secret";

    /// Gives the server for all tests that do not disturb it.
    pub fn shared(engine: Engine) -> &'static Self {
        static SHARED: [OnceLock<Database>; 3] = [const { OnceLock::new() }; 3];
        SHARED[engine as usize].get_or_init(|| Self::start(engine, &[]))
    }

    /// It offers TLS, under the name `localhost`.
    pub fn start(engine: Engine, flags: &[&str]) -> Self {
        let mut server = Self::without_data(engine, flags.iter().map(ToString::to_string).collect());
        server.initialize();
        server.start_again();
        let user = Self::USER;
        let password = Self::PASSWORD;
        server.sql(
            "",
            &match engine {
                Engine::Postgres => format!("CREATE USER {user} SUPERUSER PASSWORD '{password}'"),
                _ => format!("CREATE USER {user} IDENTIFIED BY '{password}'; GRANT ALL ON *.* TO {user}"),
            },
        );
        server
    }

    fn without_data(engine: Engine, flags: Vec<String>) -> Self {
        let dir = scratch_for_any_user();
        let server = Self { engine, port: free_port(), flags, process: None, dir };
        let key = server.dir.path().join("server.pem");
        fs::copy(Pki::shared().path("server.pem"), &key).unwrap();
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        if server.runs_as_nobody() {
            [server.dir.path(), &key].iter().for_each(|path| chown(path, Some(NOBODY), None).unwrap());
        }
        server
    }

    fn initialize(&self) {
        output_of(&mut match self.engine {
            Engine::MySql => self.daemon("mysqld", &["--initialize-insecure"]),
            Engine::MariaDb => {
                self.daemon("mariadb-install-db", &["--auth-root-authentication-method=normal", "--skip-test-db"])
            }
            Engine::Postgres => self.daemon(
                "initdb",
                &["-U", "root", "-E", "UTF8", "--no-sync", "--auth-local=trust", "--auth-host=scram-sha-256"],
            ),
        });
    }

    /// PostgreSQL refuses to run as root.
    fn runs_as_nobody(&self) -> bool {
        self.engine == Engine::Postgres && geteuid().is_root()
    }

    fn program(&self, name: &str) -> PathBuf {
        tool(["mysql", "mariadb", "postgres"][self.engine as usize]).canonicalize().unwrap().join("bin").join(name)
    }

    fn daemon(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.program(program));
        let data = self.dir.path().join("data");
        match self.engine {
            Engine::Postgres => command.arg("-D").arg(data),
            _ => command
                .arg("--no-defaults")
                .arg(format!("--datadir={}", data.display()))
                .args(geteuid().is_root().then_some("--user=root")),
        };
        if self.engine == Engine::MySql && chosen_version("mysql").is_some_and(|version| version == "5.7") {
            command.arg(format!("--lc-messages-dir={}", tool("mysql").join("share/mysql").display()));
        }
        if self.runs_as_nobody() {
            command.uid(NOBODY).gid(NOBODY);
        }
        // A server that starts deletes the temporary tables that it finds, also those of another that runs.
        command.env("TMPDIR", self.dir.path()).current_dir(&self.dir).args(arguments);
        command
    }

    pub fn start_again(&mut self) {
        let dir = self.dir.path().display();
        let port = self.port;
        let either = format!(
            "--bind-address=127.0.0.1 --port={port} --socket={dir}/socket --ssl-cert={dir}/server.pem --ssl-key={dir}/server.pem \
             --ssl-ca={} --character-set-server=utf8mb4 --log-bin=binlog --binlog-format=ROW --server-id=1",
            Pki::shared().path("ca.pem")
        );
        let (program, flags) = match self.engine {
            // A version that does not know a flag ignores it, if it is marked as loose.
            Engine::MySql => ("mysqld", either + " --loose-mysqlx=OFF --loose-mysql-native-password=ON"),
            Engine::MariaDb => ("mariadbd", either),
            Engine::Postgres => (
                "postgres",
                format!(
                    "-h 127.0.0.1 -p {port} -k {dir} --wal_level=logical --max_replication_slots=200 --max_wal_senders=99 --max_connections=200 \
                     --ssl=on --ssl_cert_file={dir}/server.pem --ssl_key_file={dir}/server.pem"
                ),
            ),
        };
        let mut command = self.daemon(program, &flags.split(' ').collect::<Vec<_>>());
        command.args(&self.flags);
        let mut process = Process::spawn(command, &self.dir.path().join("server.log"));
        wait_until("the database", || {
            process.assert_alive();
            self.try_sql("", "SELECT 1").is_ok()
        });
        self.process = Some(process);
    }

    /// Drops its connections, and ends in good order.
    pub fn stop(&mut self) {
        let mut process = self.process.take().expect("the database runs");
        process.signal(if self.engine == Engine::Postgres { Signal::INT } else { Signal::TERM });
        process.wait();
    }

    /// Ends it as a crash does. PostgreSQL gets `SIGQUIT`, which ends its other processes too.
    pub fn kill(&mut self) {
        let mut process = self.process.take().expect("the database runs");
        process.signal(if self.engine == Engine::Postgres { Signal::QUIT } else { Signal::KILL });
        process.wait();
    }

    /// Reads statements from its standard input, as the administrator. `database` may be empty.
    pub fn client(&self, database: &str) -> Command {
        let dir = self.dir.path().display();
        let port = self.port;
        let mysql = format!("--no-defaults -S{dir}/socket -uroot -BNrnc --default-character-set=utf8mb4 {database}");
        let (program, flags) = match self.engine {
            Engine::MySql => ("mysql", mysql),
            Engine::MariaDb => ("mariadb", mysql),
            Engine::Postgres => {
                let database = if database.is_empty() { "postgres" } else { database };
                ("psql", format!("-XqAt -F\t -Pnull=NULL -vON_ERROR_STOP=1 -h{dir} -p{port} -Uroot {database}"))
            }
        };
        let mut command = Command::new(self.program(program));
        command
            .env("PGCLIENTENCODING", "UTF8")
            .env("PGTZ", "UTC")
            .args(flags.split(' ').filter(|flag| !flag.is_empty()));
        command
    }

    /// Gives the rows as lines, with tabs between the values.
    pub fn try_sql(&self, database: &str, script: &str) -> Result<String, String> {
        let mut client =
            self.client(database).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut input = client.stdin.take().unwrap();
        let output = std::thread::scope(|threads| {
            threads.spawn(move || input.write_all(script.as_bytes()));
            client.wait_with_output().unwrap()
        });
        let [rows, errors] =
            [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).trim_end_matches('\n').to_owned());
        if output.status.success() { Ok(rows) } else { Err(errors) }
    }

    #[track_caller]
    pub fn sql(&self, database: &str, script: &str) -> String {
        match self.try_sql(database, script) {
            Ok(rows) => rows,
            Err(errors) => panic!("{errors}\nin: {script:.500}"),
        }
    }

    pub fn url(&self, database: &str) -> String {
        format!(
            "jdbc:{}://localhost:{}/{database}",
            ["mysql", "mariadb", "postgresql"][self.engine as usize],
            self.port
        )
    }
}
