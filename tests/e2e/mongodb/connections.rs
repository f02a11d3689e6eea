//! Logins, TLS and SRV addresses.

use std::net::UdpSocket;

use super::*;

/// Answers every SRV question with this port of 127.0.0.1, and every other with nothing.
fn dns_server(port: u16) -> u16 {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let own_port = socket.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok((len, client)) = socket.recv_from(&mut buffer) {
            let mut answer = buffer[..len].to_vec();
            answer[2] |= 0x80;
            if answer[len - 3] == 33 {
                answer[7] = 1;
                let data = [&[0; 4][..], &port.to_be_bytes(), b"\x03127\x010\x010\x011\x00"].concat();
                answer.extend([&[0xc0, 12, 0, 33, 0, 1, 0, 0, 0, 1, 0, data.len() as u8][..], &data].concat());
            }
            socket.send_to(&answer, client).unwrap();
        }
    });
    own_port
}

#[test]
fn scram_tls_and_srv_work_and_their_mistakes_are_named() {
    let server = MongoDb::shared();
    let name = new_name();
    for mechanism in ["SCRAM-SHA-1", "SCRAM-SHA-256"] {
        server.run(&name, json!({ "createUser": mechanism, "pwd": "pä:ss", "roles": [], "mechanisms": [mechanism] }));
    }
    let bed = Bed::new(None, 1, &[("sandbox.dns.servers", &format!("127.0.0.1:{}", dns_server(server.port)))]);
    let objection = |more: Value| objections(&bed, capture(server, &name, more));
    let url = |url: String, more: Value| objection(merged(json!({ "mongodb.connection.string": url }), more));
    let address = server.address();
    assert_eq!(url(format!("mongodb://SCRAM-SHA-1:p%C3%A4%3Ass@{address}/{name}"), json!({})), "");
    let login =
        |password| json!({ "mongodb.user": "SCRAM-SHA-256", "mongodb.password": password, "mongodb.authsource": name });
    assert_eq!(objection(login("pä:ss")), "");
    assert!(objection(login("wrong")).contains("Check the user, the password"));

    let store = Pki::shared().java_store("ca", "mongodb-roots.p12", &[]);
    let roots = json!({ "mongodb.ssl.enabled": true, "mongodb.ssl.truststore": store, "mongodb.ssl.truststore.password": Pki::PASSWORD });
    assert_eq!(objection(roots.clone()), "");
    assert!(objection(json!({ "mongodb.ssl.enabled": true })).contains("TLS with localhost"));
    assert!(url(format!("mongodb://127.0.0.1:{}", server.port), roots).contains("TLS with 127.0.0.1"));

    // The answer must lie in the name's parent domain, and only this name's has the loopback address.
    let srv = || "mongodb+srv://cluster.0.0.1/?tls=false".to_owned();
    assert!(url(srv(), json!({})).contains("add it to sandbox.hosts"));
    assert_eq!(url(srv(), json!({ "sandbox.hosts": format!("127.0.0.1:{}", server.port) })), "");
    assert!(url("mongodb+srv://cluster.example.test".into(), json!({})).contains("outside example.test"));
}
