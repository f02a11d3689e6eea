/* When a producer sends a partition's records. build.rs puts these rules into librdkafka's broker loop.
 *
 * librdkafka allows five requests on a connection, and counts records instead of requests against a partition's five.
 * So one partition moves a megabyte per round trip, and the broker's thread spins while its records wait. No setting
 * changes that. All of this runs on that thread.
 */

/* A broker answers a connection's requests one by one, and the last of them must not time out. */
#define CONNECTION_WINDOW 32
/* A producer that holds this much is behind, so the size of its requests matters more than their delay. */
#define BACKLOG_BYTES (1 << 20)
#define BACKLOG_LINGER_US_PER_PARTITION 300
#define MAX_BACKLOG_LINGER_US 40000
/* An answer wakes the thread, unless it comes from the partition's former leader. */
#define CLOSED_WINDOW_RECHECK_US 100000

/* `max.in.flight` holds for each partition, as it does in Java, where one request has all partitions. */
static int ferrule_connection_window(const rd_kafka_broker_t *rkb) {
    const int configured = rkb->rkb_rk->rk_conf.max_inflight;
    return rkb->rkb_rk->rk_type == RD_KAFKA_PRODUCER ? RD_MAX(configured, CONNECTION_WINDOW) : configured;
}

static rd_bool_t has_full_request(const rd_kafka_broker_t *rkb, const rd_kafka_toppar_t *rktp) {
    const rd_kafka_conf_t *conf = &rkb->rkb_rk->rk_conf;
    const size_t full_bytes = RD_MIN(conf->batch_size, conf->max_msg_size);
    return rd_kafka_msgq_size(&rktp->rktp_xmit_msgq) >= full_bytes ||
           rd_kafka_msgq_len(&rktp->rktp_xmit_msgq) >= conf->batch_num_messages;
}

static void count_requests(const rd_kafka_bufq_t *queue, const rd_kafka_toppar_t *rktp, int *requests, int *records) {
    const rd_kafka_buf_t *request;
    TAILQ_FOREACH(request, &queue->rkbq_bufs, rkbuf_link) {
        if (request->rkbuf_reqhdr.ApiKey == RD_KAFKAP_Produce && request->rkbuf_batch.rktp == rktp) {
            *requests += 1;
            *records += rd_kafka_msgq_len(&request->rkbuf_batch.msgq);
        }
    }
}

/* A broker recognises a repeat of only a partition's last five requests. The partition must be locked. */
static rd_bool_t is_window_open(const rd_kafka_broker_t *rkb, rd_kafka_toppar_t *rktp) {
    const int window = RD_MIN(rkb->rkb_rk->rk_conf.max_inflight, RD_KAFKA_IDEMP_MAX_INFLIGHT);
    const int records_in_flight = rd_atomic32_get(&rktp->rktp_msgs_inflight);
    if (records_in_flight < window)
        return rd_true;

    /* Until a broker knows the producer it takes any sequence number, so a request could overtake a refused one. */
    const rd_bool_t is_order_enforced = rktp->rktp_eos.acked_msgid > rktp->rktp_eos.epoch_base_msgid;
    /* Records that do not fill a request wait for the answer, and so gather into one. */
    if (!is_order_enforced || rktp->rktp_eos.wait_drain || !has_full_request(rkb, rktp))
        return rd_false;

    int requests = 0;
    int records = 0;
    count_requests(&rkb->rkb_outbufs, rktp, &requests, &records);
    count_requests(&rkb->rkb_waitresps, rktp, &requests, &records);
    /* If records are missing here, they are in a combined request, or on their way to another broker. */
    return requests < window && records == records_in_flight;
}

static rd_bool_t ferrule_may_send(const rd_kafka_broker_t *rkb, rd_kafka_toppar_t *rktp) {
    if (RD_KAFKA_MSGQ_EMPTY(&rktp->rktp_xmit_msgq))
        return rd_false;
    rd_kafka_toppar_lock(rktp);
    const rd_bool_t is_open = is_window_open(rkb, rktp);
    rd_kafka_toppar_unlock(rktp);
    return is_open;
}

/* `now` is the same for one pass over all partitions, which then takes the client's lock only once. */
static rd_bool_t has_backlog(rd_kafka_t *rk, rd_ts_t now) {
    static RD_TLS rd_ts_t checked_at;
    static RD_TLS size_t bytes;
    if (checked_at != now) {
        unsigned int records;
        rd_kafka_curr_msgs_get(rk, &records, &bytes);
        checked_at = now;
    }
    return bytes >= BACKLOG_BYTES;
}

/* Gives how long the partition's oldest record may wait, which is also when the thread wakes for it.
 * The partition must be locked. */
static rd_ts_t ferrule_linger(const rd_kafka_broker_t *rkb, rd_kafka_toppar_t *rktp, rd_ts_t now, rd_bool_t flushing) {
    const rd_ts_t configured = flushing ? 1 : rkb->rkb_rk->rk_conf.buffering_max_us;
    const rd_kafka_msg_t *oldest = rd_kafka_msgq_first(&rktp->rktp_xmit_msgq);
    if (!oldest)
        return configured;
    if (!is_window_open(rkb, rktp))
        return now - rd_kafka_msg_enq_time(oldest) + CLOSED_WINDOW_RECHECK_US;
    if (flushing || has_full_request(rkb, rktp) || !has_backlog(rkb->rkb_rk, now))
        return configured;

    /* This keeps the batches that a broker must append at about 3,000 a second. */
    const rd_ts_t other_partitions = rkb->rkb_active_toppar_cnt - 1;
    return RD_MAX(configured, RD_MIN(other_partitions * BACKLOG_LINGER_US_PER_PARTITION, MAX_BACKLOG_LINGER_US));
}

/* Says whether a partition has nothing to send, and will wake this thread for its next record. It takes no lock, since a
 * record that it misses brings such a wake-up, and so another pass. */
static rd_bool_t ferrule_is_idle(const rd_kafka_toppar_t *rktp) {
    const rd_kafka_msgq_t *queued = &rktp->rktp_msgq;
    return rktp->rktp_xmit_msgq.rkmq_msg_cnt == 0 && queued->rkmq_wakeup.on_first &&
           !__atomic_load_n(&queued->rkmq_wakeup.signalled, __ATOMIC_RELAXED) &&
           __atomic_load_n(&queued->rkmq_msg_cnt, __ATOMIC_RELAXED) == 0 &&
           __atomic_load_n(&rktp->rktp_msgs_inflight.val, __ATOMIC_RELAXED) == 0;
}
