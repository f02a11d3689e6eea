//! The faults of a chaos run.

use std::thread::sleep;
use std::time::Duration;

use super::server::Server;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillWorker,
    FreezeWorker,
    CutFromKafka,
    CutAllFromKafka,
    SilenceKafka,
    CutFromDatabases,
    SilenceDatabases,
    KillBroker,
    FreezeBroker,
    RestartBroker,
    KillWorkerAndBroker,
    FailOverMySql,
    FailOverPostgres,
}

pub const FAULTS: [Fault; 13] = [
    Fault::KillWorker,
    Fault::FreezeWorker,
    Fault::CutFromKafka,
    Fault::CutAllFromKafka,
    Fault::SilenceKafka,
    Fault::CutFromDatabases,
    Fault::SilenceDatabases,
    Fault::KillBroker,
    Fault::FreezeBroker,
    Fault::RestartBroker,
    Fault::KillWorkerAndBroker,
    Fault::FailOverMySql,
    Fault::FailOverPostgres,
];

/// Everything that a fault can hit. A fault's victim is an index into the workers, the routes and the brokers.
pub struct Site<'a> {
    pub kafka: Kafka,
    pub workers: [Worker; 3],
    /// The first server is MySQL, and the second PostgreSQL.
    pub servers: &'a [Server; 2],
}

impl Fault {
    /// After such a fault, the broker stays down until the cluster works without it.
    pub fn takes_a_broker(self) -> bool {
        matches!(self, Self::KillBroker | Self::FreezeBroker | Self::RestartBroker | Self::KillWorkerAndBroker)
    }
}

/// Cuts or silences the relays for a while.
fn interrupt<'a>(relays: impl Iterator<Item = &'a Relay> + Clone, how: fn(&Relay), lasting: Duration) {
    relays.clone().for_each(how);
    sleep(lasting);
    relays.for_each(Relay::mend);
}

impl Site<'_> {
    /// Returns once the servers are able to work again. Faults last a set time, since some must end before the cluster
    /// notices them, and some after.
    pub fn suffer(&mut self, fault: Fault, victim: usize, lasting: Duration) {
        let worker = &mut self.workers[victim];
        let broker = &mut self.kafka.brokers[victim];
        let route = self.kafka.routes[victim].iter();
        let databases = self.servers.iter().map(|server| &server.relay);
        match fault {
            Fault::KillWorker => {
                worker.kill();
                sleep(lasting / 2);
                worker.spawn();
            }
            Fault::FreezeWorker => {
                worker.process().signal(Signal::STOP);
                sleep(lasting);
                worker.process().signal(Signal::CONT);
            }
            Fault::CutFromKafka => interrupt(route, Relay::cut, lasting),
            Fault::CutAllFromKafka => interrupt(self.kafka.routes.iter().flatten(), Relay::cut, lasting),
            Fault::SilenceKafka => interrupt(route, Relay::silence, lasting),
            Fault::CutFromDatabases => interrupt(databases, Relay::cut, lasting / 8),
            Fault::SilenceDatabases => interrupt(databases, Relay::silence, lasting),
            Fault::KillBroker => broker.kill(),
            Fault::FreezeBroker => broker.signal(Signal::STOP),
            Fault::RestartBroker => broker.stop(),
            Fault::KillWorkerAndBroker => {
                worker.kill();
                broker.kill();
                sleep(lasting / 2);
                worker.spawn();
            }
            Fault::FailOverMySql => self.servers[0].fail_over(),
            Fault::FailOverPostgres => self.servers[1].fail_over(),
        }
        if fault.takes_a_broker() {
            self.kafka.await_new_leaders(victim);
        }
    }

    pub fn bring_back_broker(&mut self, fault: Fault, victim: usize) {
        match fault {
            Fault::FreezeBroker => self.kafka.brokers[victim].signal(Signal::CONT),
            _ => self.kafka.brokers[victim].start_again(),
        }
        self.kafka.await_replicas_in_sync();
    }
}
