/* Wakes a broker's thread once for a batch of records. build.rs puts this into librdkafka's code for partitions.
 *
 * librdkafka wakes it for the first record of each partition. The thread would then send a part of the batch, visit all
 * partitions, and be woken again for the next part.
 */

/* Beyond this many brokers, the others are woken at once. */
#define MAX_DEFERRED 32

static RD_TLS struct {
    rd_bool_t is_deferring;
    rd_ts_t began_at;
    int count;
    rd_kafka_q_t *queues[MAX_DEFERRED];
} deferred;

static void ferrule_wake(rd_kafka_q_t *queue) {
    for (int at = 0; at < deferred.count; at++) {
        if (deferred.queues[at] == queue)
            return;
    }
    if (deferred.is_deferring && deferred.count < MAX_DEFERRED)
        deferred.queues[deferred.count++] = rd_kafka_q_keep(queue);
    else
        rd_kafka_q_yield(queue);
}

/* The calling thread must not block before it calls `ferrule_end_batch`. */
void ferrule_begin_batch(void) {
    deferred.is_deferring = rd_true;
    deferred.began_at = rd_clock();
}

/* librdkafka would read the clock twice for each record. */
rd_ts_t ferrule_batch_time(void) {
    return deferred.is_deferring ? deferred.began_at : rd_clock();
}

void ferrule_end_batch(void) {
    deferred.is_deferring = rd_false;
    while (deferred.count > 0) {
        rd_kafka_q_t *queue = deferred.queues[--deferred.count];
        rd_kafka_q_yield(queue);
        rd_kafka_q_destroy(queue);
    }
}
