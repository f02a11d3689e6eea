//! A real Kubernetes API server, and a stand-in for the kubelet that runs its pods' containers from the image.

use std::process::Command;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::container::{Container, texts};
use crate::support::*;

pub struct ApiServer {
    port: u16,
    _processes: [Process; 2],
    pub dir: tempfile::TempDir,
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl ApiServer {
    pub fn start() -> Self {
        let dir = scratch();
        let [port, client_port, peer_port] = [(); 3].map(|()| free_port());
        let start = |program: &str, flags: String| {
            let mut command = Command::new(tool("kubernetes/bin").join(program));
            command.args(flags.split_whitespace()).current_dir(&dir);
            Process::spawn(command, &dir.path().join(program))
        };
        let [clients, peers] = [client_port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let etcd = start(
            "etcd",
            format!(
                "--unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers} \
                 --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
            ),
        );
        std::fs::write(dir.path().join("tokens"), "admin-token,admin,1,system:masters\n").unwrap();
        let key = Pki::shared().path("server.pem");
        let api = start(
            "kube-apiserver",
            format!(
                "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} \
                 --endpoint-reconciler-type=none --tls-cert-file={key} --tls-private-key-file={key} --token-auth-file=tokens \
                 --service-account-issuer=test --service-account-key-file={key} --service-account-signing-key-file={key} \
                 --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount"
            ),
        );
        let mut server = Self { port, _processes: [etcd, api], dir };
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "it",
            "clusters": [{ "name": "it", "cluster": { "server": format!("https://localhost:{}", server.port), "certificate-authority": Pki::shared().path("ca.pem") } }],
            "users": [{ "name": "it", "user": { "token": "admin-token" } }],
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
        });
        std::fs::write(server.dir.path().join("kubeconfig"), config.to_string()).unwrap();
        wait_until("the API server", || {
            server._processes.iter_mut().for_each(Process::assert_alive);
            server.command("kubectl", "get namespace default").output().unwrap().status.success()
        });
        server
    }

    /// `program` is `kubectl` or `helm`.
    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(tool("kubernetes/bin").join(program));
        command.args(arguments.split_whitespace()).current_dir(&self.dir).env("no_proxy", "localhost");
        command.env("KUBECONFIG", self.dir.path().join("kubeconfig")).env("HOME", self.dir.path());
        command
    }

    #[track_caller]
    pub fn run(&self, program: &str, arguments: &str) -> String {
        output_of(&mut self.command(program, arguments))
    }

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.run("kubectl", &format!("get {kind} {name} -o json")).parse().unwrap()
    }

    pub fn secret(&self, name: &str, key: &str) -> String {
        let encoded = self.get("secret", name)["data"][key].take();
        String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
    }

    /// Gives the names and the contents of a volume's files.
    fn files(&self, volume: &Value) -> Vec<(String, String)> {
        if let Some(name) = volume["configMap"]["name"].as_str() {
            let data = self.get("configmap", name)["data"].take();
            return Vec::from_iter(
                data.as_object().unwrap().iter().map(|(key, text)| (key.clone(), text.as_str().unwrap().into())),
            );
        }
        let Some(name) = volume["secret"]["secretName"].as_str() else { return Vec::new() };
        let all = self.get("secret", name)["data"].take();
        let path_of = |key: &String| match items(&volume["secret"]["items"]) {
            [] => Some(key.clone()),
            chosen => chosen.iter().find(|item| item["key"] == *key).map(|item| item["path"].as_str().unwrap().into()),
        };
        all.as_object().unwrap().keys().filter_map(|key| Some((path_of(key)?, self.secret(name, key)))).collect()
    }

    /// All pods share this machine's network, so each binds its own address on loopback in place of every interface.
    pub fn container(&self, pod: &Value, address: &str) -> Container {
        let spec = &pod["containers"][0];
        let mut container = Container::new();
        container.arguments = texts(&spec["args"]);
        for variable in items(&spec["env"]) {
            let from = &variable["valueFrom"];
            let mut value = match (variable["value"].as_str(), from["secretKeyRef"]["name"].as_str()) {
                (Some(value), _) => value.into(),
                (_, Some(secret)) => self.secret(secret, from["secretKeyRef"]["key"].as_str().unwrap()),
                _ if from["fieldRef"]["fieldPath"] == "status.podIP" => address.into(),
                _ => panic!("{variable}"),
            };
            for (name, earlier) in &container.environment {
                value = value.replace(&format!("$({name})"), earlier);
            }
            container.set(variable["name"].as_str().unwrap(), value);
        }
        for mount in items(&spec["volumeMounts"]) {
            let folder = container.volume(mount["mountPath"].as_str().unwrap());
            let volume = items(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]).unwrap();
            for (name, content) in self.files(volume) {
                // The kubelet links each file to a hidden folder, so that it can replace all at once.
                std::fs::create_dir_all(folder.join("..data")).unwrap();
                std::fs::write(
                    folder.join("..data").join(&name),
                    content.replace("//0.0.0.0:", &format!("//{address}:")),
                )
                .unwrap();
                std::os::unix::fs::symlink(format!("..data/{name}"), folder.join(name)).unwrap();
            }
        }
        container
    }
}
