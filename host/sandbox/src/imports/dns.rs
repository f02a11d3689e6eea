//! The `dns` import: the SRV and TXT records of granted hosts.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use super::io::{IoError, IoErrorKind, IoResult, blocking};
use super::view::View;
use crate::bindings::host::dns::Host;
use crate::grants::Grants;

const SYSTEM_CONFIG: &str = "/etc/resolv.conf";
const SERVER_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_DATAGRAM_BYTES: usize = 4096;

pub struct Dns {
    pub grants: Arc<Grants>,
}

impl Host for View<'_, Dns> {
    async fn services(&mut self, name: String, timeout_ms: u32) -> IoResult<Vec<(String, u16)>> {
        let records = self.interruptible.run("DNS", timeout_ms, self.state.look_up(&name, TYPE::SRV)).await?;
        let service = |record| match record {
            RData::SRV(service) => Some((service.target.to_string(), service.port)),
            _ => None,
        };
        Ok(records.into_iter().filter_map(service).collect())
    }

    async fn texts(&mut self, name: String, timeout_ms: u32) -> IoResult<Vec<String>> {
        let records = self.interruptible.run("DNS", timeout_ms, self.state.look_up(&name, TYPE::TXT)).await?;
        let text = |record| match record {
            RData::TXT(text) => String::try_from(text).ok(),
            _ => None,
        };
        Ok(records.into_iter().filter_map(text).collect())
    }
}

impl Dns {
    async fn look_up(&self, name: &str, kind: TYPE) -> IoResult<Vec<RData<'static>>> {
        let labels = name.split('.').skip_while(|label| label.starts_with('_'));
        self.grants.check_name(&Vec::from_iter(labels).join(".")).map_err(IoError::denied)?;
        let mut query = Packet::new_query(getrandom::u32().map_err(IoError::other)? as u16);
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        let asked = Name::new(name).map_err(|_| IoError::other("not a DNS name"))?;
        query.questions.push(Question::new(asked, kind.into(), CLASS::IN.into(), false));

        let mut failure = format!("{SYSTEM_CONFIG} names no server");
        for server in self.servers().await? {
            match tokio::time::timeout(SERVER_TIMEOUT, ask(server, &query)).await {
                Ok(Ok(records)) => return Ok(records),
                Ok(Err(error)) => failure = format!("{server}: {error}"),
                Err(_elapsed) => failure = format!("{server} does not answer"),
            }
        }
        Err(IoError::new(IoErrorKind::Unavailable, format!("cannot look up {name} in DNS: {failure}")))
    }

    async fn servers(&self) -> IoResult<Vec<SocketAddr>> {
        if !self.grants.policy.dns_servers.is_empty() {
            return Ok(self.grants.policy.dns_servers.clone());
        }
        let text =
            blocking(|| std::fs::read(SYSTEM_CONFIG).map_err(|error| IoError::from_os(SYSTEM_CONFIG, &error))).await?;
        let (config, _unknown_lines) = resolv_conf::Config::parse_with_errors(&text);
        Ok(config.nameservers.iter().map(|server| SocketAddr::new(server.into(), 53)).collect())
    }
}

async fn ask(server: SocketAddr, query: &Packet<'_>) -> io::Result<Vec<RData<'static>>> {
    let request = query.build_bytes_vec().map_err(io::Error::other)?;
    let mut bytes = ask_over_udp(server, &request).await?;
    if simple_dns::header_buffer::has_flags(&bytes, PacketFlag::TRUNCATION).map_err(io::Error::other)? {
        bytes = ask_over_tcp(server, &request).await?;
    }
    let answer = Packet::parse(&bytes).map_err(io::Error::other)?;
    match answer.rcode() {
        _ if answer.id() != query.id() => Err(io::Error::other("the answer is to another question")),
        RCODE::NoError | RCODE::NameError => Ok(answer.answers.into_iter().map(|one| one.rdata.into_owned()).collect()),
        code => Err(io::Error::other(format!("{code:?}"))),
    }
}

async fn ask_over_udp(server: SocketAddr, request: &[u8]) -> io::Result<Vec<u8>> {
    let any: SocketAddr =
        if server.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() };
    let socket = UdpSocket::bind(any).await?;
    socket.connect(server).await?;
    socket.send(request).await?;
    let mut answer = Vec::with_capacity(MAX_DATAGRAM_BYTES);
    socket.recv_buf(&mut answer).await?;
    Ok(answer)
}

async fn ask_over_tcp(server: SocketAddr, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(&[&(request.len() as u16).to_be_bytes(), request].concat()).await?;
    let mut answer = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut answer).await?;
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use simple_dns::ResourceRecord;
    use simple_dns::rdata::SRV;
    use tokio::net::TcpListener;

    use super::*;
    use crate::grants::Policy;
    use crate::imports::testing::{TIMEOUT_MS, view};

    #[tokio::test]
    async fn a_granted_name_is_looked_up_and_a_truncated_answer_is_asked_for_over_tcp() {
        let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let udp = UdpSocket::bind(tcp.local_addr().unwrap()).await.unwrap();
        let policy = Policy { dns_servers: vec![udp.local_addr().unwrap()], ..Policy::default() };
        tokio::spawn(async move {
            let mut request = Vec::with_capacity(512);
            let (_, client) = udp.recv_buf_from(&mut request).await.unwrap();
            let mut answer = Packet::parse(&request).unwrap().into_reply();
            answer.set_flags(PacketFlag::TRUNCATION);
            udp.send_to(&answer.build_bytes_vec().unwrap(), client).await.unwrap();

            answer.remove_flags(PacketFlag::TRUNCATION);
            let service = SRV { priority: 0, weight: 0, port: 7, target: Name::new_unchecked("a.db.test") };
            answer.answers.push(ResourceRecord::new(
                answer.questions[0].qname.clone(),
                CLASS::IN,
                1,
                RData::SRV(service),
            ));
            let answer = answer.build_bytes_vec().unwrap();
            let (mut stream, _) = tcp.accept().await.unwrap();
            stream.read_exact(&mut vec![0; request.len() + 2]).await.unwrap();
            stream.write_u16(answer.len() as u16).await.unwrap();
            stream.write_all(&answer).await.unwrap();
        });
        let config = [("sandbox.hosts".into(), "db.test:1".into())].into();
        let mut dns = view(Dns { grants: Grants::derive(policy.into(), &[], &config).unwrap().into() });
        assert_eq!(dns.texts("secret.db.test".into(), TIMEOUT_MS).await.unwrap_err().kind, IoErrorKind::Denied);
        assert_eq!(dns.services("_db._tcp.db.test".into(), TIMEOUT_MS).await.unwrap(), [("a.db.test".into(), 7)]);
    }
}
