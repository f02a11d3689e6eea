//! Compiles some of librdkafka's files again, with the changes to its producer and its logins that are in `librdkafka/`.
//!
//! The linker takes these objects first, and so never takes the ones in librdkafka's archive.

use std::path::{Path, PathBuf};
use std::{env, fs};

const HEADERS: &str = "librdkafka";

/// An edit has a text of the file, how often it occurs there, and what takes its place.
type Edit = (&'static str, usize, &'static str);

const BROKER_INCLUDES: &str = r#"#include "rdunittest.h"
#include "flow_control.h"
#include "combined_requests.h"
rd_bool_t ferrule_login_may_succeed(const char *);"#;
/// The requests that wait for a failed login get its error, and librdkafka retries them only after a transport error.
const RETRY_AFTER_LOGIN: &str = "if (err == RD_KAFKA_RESP_ERR__AUTHENTICATION && ferrule_login_may_succeed(errstr))
    err = RD_KAFKA_RESP_ERR__TRANSPORT;";
const BROKER_EDITS: &[Edit] = &[
    (r#"#include "rdunittest.h""#, 1, BROKER_INCLUDES),
    ("r = rd_kafka_ProduceRequest(", 1, "r = ferrule_produce("),
    ("*next_wakeup = ret_next_wakeup;", 1, "*next_wakeup = ret_next_wakeup; ferrule_send_gathered(rkb);"),
    ("= rkb->rkb_rk->rk_conf.max_inflight;", 1, "= ferrule_connection_window(rkb);"),
    ("flushing ? 1 : rkb->rkb_rk->rk_conf.buffering_max_us", 2, "ferrule_linger(rkb, rktp, now, flushing)"),
    ("RD_KAFKA_IDEMP_MAX_INFLIGHT - inflight", 1, "1"),
    ("if (max_requests <= 0)", 1, "if (max_requests <= 0 || !ferrule_may_send(rkb, rktp))"),
    ("/* Try producing toppar */", 1, "if (!do_timeout_scan && ferrule_is_idle(rktp)) continue;"),
    ("/* Provide more meaningful error messages in certain cases */", 1, RETRY_AFTER_LOGIN),
    ("(rkb, level, err, fmt, ap);", 1, "(rkb, level, err, fmt, ap); err = rkb->rkb_last_err.err;"),
    // The timer for a new login may have fired just before the connection broke.
    (
        "case RD_KAFKA_OP_SASL_REAUTH:",
        1,
        "case RD_KAFKA_OP_SASL_REAUTH: if (rkb->rkb_state != RD_KAFKA_BROKER_STATE_UP) break;",
    ),
];

const PARTITION_INCLUDES: &str = r#"#include "rdunittest.h"
#include "wake_ups.h""#;
const PARTITION_EDITS: &[Edit] = &[
    (r#"#include "rdunittest.h""#, 1, PARTITION_INCLUDES),
    ("rd_kafka_q_yield(wakeup_q);", 1, "ferrule_wake(wakeup_q);"),
];

const MESSAGE_INCLUDES: &str = r#"#include "rdunittest.h"
rd_ts_t ferrule_batch_time(void);"#;
/// A record without headers has one byte for their count, for which librdkafka would allocate a reader.
const HAS_NO_HEADERS: &str = "if (rkm->rkm_u.consumer.binhdrs.len == 0 ||
    (rkm->rkm_u.consumer.binhdrs.len == 1 && *(const char *)rkm->rkm_u.consumer.binhdrs.data == 0))";
const MESSAGE_EDITS: &[Edit] = &[
    (r#"#include "rdunittest.h""#, 1, MESSAGE_INCLUDES),
    ("rkm->rkm_timestamp, rd_clock());", 2, "rkm->rkm_timestamp, ferrule_batch_time());"),
    ("(rktp_new, rkm, rd_clock());", 1, "(rktp_new, rkm, ferrule_batch_time());"),
    ("if (RD_KAFKAP_BYTES_LEN(&rkm->rkm_u.consumer.binhdrs) == 0)", 1, HAS_NO_HEADERS),
];

const SASL_INCLUDES: &str = r#"#include "rdkafka_queue.h"
#include "logins.h""#;
const SELECT_PROVIDER: &str = "const struct rd_kafka_sasl_provider *provider = NULL;
if (ferrule_provides(rk->rk_conf.sasl.mechanisms)) provider = &ferrule_provider; else";
const SASL_EDITS: &[Edit] = &[
    (r#"#include "rdkafka_queue.h""#, 1, SASL_INCLUDES),
    ("const struct rd_kafka_sasl_provider *provider = NULL;", 1, SELECT_PROVIDER),
];

/// Each connection gets the certificates that are on disk at that time.
const SET_CERTIFICATES: &str = "int ferrule_set_certificates(SSL *, const char *, char *, size_t);
const char *settings = rkb->rkb_rk->rk_conf.sasl.oauthbearer_config;
if (ferrule_set_certificates(rktrans->rktrans_ssl, settings, errstr, errstr_size) == -1) return -1;
if (!SSL_set_fd(";
const SSL_EDITS: &[Edit] = &[("if (!SSL_set_fd(", 1, SET_CERTIFICATES)];

/// After an error, the caller of this function hands the request to the handler of responses, which then frees it. So the
/// function must not free it too. The caller also releases the reply queue, which the failed request has done already.
const KEEP_REQUEST: &str = r#"rd_kafka_enq_once_add_source(eonce, "coordinator response");
rko = rd_kafka_enq_once_del_source_return(eonce, "coordinator request");
if (!rko) return RD_KAFKA_RESP_ERR__DESTROY;
err = rko->rko_u.admin_request.cbs->request(rkb, &rko->rko_u.admin_request.args, &rko->rko_u.admin_request.options,
    errstr, sizeof(errstr), replyq, rd_kafka_admin_handle_response, eonce);
if (err) rd_kafka_q_keep(replyq.q);
return err && !rd_kafka_broker_is_up(rkb) ? RD_KAFKA_RESP_ERR__TRANSPORT : err;"#;
/// Without this, the process aborts if a group's coordinator disconnects just as a request about that group is sent.
const ADMIN_EDITS: &[Edit] =
    &[(r#"rko = rd_kafka_enq_once_del_source_return(eonce, "coordinator request");"#, 1, KEEP_REQUEST)];

fn main() {
    println!("cargo::rerun-if-changed={HEADERS}");
    let sources = folder("DEP_RDKAFKA_ROOT").join("src");
    cc::Build::new()
        .file(edited(&sources, "rdkafka_admin.c", ADMIN_EDITS))
        .file(edited(&sources, "rdkafka_broker.c", BROKER_EDITS))
        .file(edited(&sources, "rdkafka_msg.c", MESSAGE_EDITS))
        .file(edited(&sources, "rdkafka_partition.c", PARTITION_EDITS))
        .file(edited(&sources, "rdkafka_sasl.c", SASL_EDITS))
        .file(edited(&sources, "rdkafka_ssl.c", SSL_EDITS))
        .includes(env::var_os("DEP_OPENSSL_INCLUDE"))
        .include(sources)
        .include(HEADERS)
        .warnings(false)
        .link_lib_modifier("+whole-archive")
        .compile("rdkafka_changes");
}

fn folder(variable: &str) -> PathBuf {
    env::var_os(variable).expect("cargo and rdkafka-sys name their folders").into()
}

/// Returns the path of the edited copy.
fn edited(sources: &Path, name: &str, edits: &[Edit]) -> PathBuf {
    let mut code = fs::read_to_string(sources.join(name)).expect("rdkafka-sys keeps its sources");
    for &(old, count, new) in edits {
        assert_eq!(code.matches(old).count(), count, "librdkafka has changed around `{old}`. Review {HEADERS}/");
        code = code.replace(old, new);
    }
    let copy = folder("OUT_DIR").join(name);
    fs::write(&copy, code).expect("OUT_DIR is writable");
    copy
}
