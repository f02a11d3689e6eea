/* Sends the small batches of many partitions in one request. build.rs puts this into librdkafka's broker loop.
 *
 * librdkafka makes a request for each partition, and a broker answers a connection's requests one by one, each after
 * its replication. Here those requests become the parts of one. Each part then gets an answer of its own, so that
 * librdkafka's sequence numbers, retries and errors work as they do without this. All of it runs on the broker's thread.
 */

#define MAX_PARTS 256
/* Earlier versions have fewer fields in a partition's answer, and belong to brokers from before 2017. */
#define MIN_COMBINED_VERSION 5
/* A request begins with its size, API key, version and correlation id. */
#define FIXED_HEADER_BYTES 12

typedef struct {
    rd_kafka_buf_t *request;
    /* This is where the combined answer has this part's partition. Its length is zero if it has not. */
    size_t answer_start;
    size_t answer_len;
} part_t;

typedef struct {
    size_t bytes;
    int count;
    part_t parts[MAX_PARTS];
} parts_t;

/* These are the requests of one pass over the partitions. An empty output queue has room for one from each. */
static RD_TLS parts_t gathered;

static rd_kafka_toppar_t *partition_of(const part_t *part) {
    return part->request->rkbuf_batch.rktp;
}

static int compare_topics(const void *a, const void *b) {
    return rd_kafkap_str_cmp(partition_of(a)->rktp_rkt->rkt_topic, partition_of(b)->rktp_rkt->rkt_topic);
}

static void copy_bytes(rd_kafka_buf_t *to, const rd_kafka_buf_t *from, size_t start, size_t len) {
    rd_slice_t slice;
    if (rd_slice_init(&slice, &from->rkbuf_buf, start, len) == -1)
        RD_BUG("A part lies outside its buffer");
    rd_buf_write_slice(&to->rkbuf_buf, &slice);
}

/* Copies the partition's number and its records out of a request that has one topic with one partition. */
static void copy_partition(rd_kafka_buf_t *to, rd_kafka_buf_t *rkbuf) {
    const int log_decode_errors = LOG_ERR;
    int32_t count;
    rd_kafka_buf_skip(rkbuf, FIXED_HEADER_BYTES);
    rd_kafka_buf_skip_str_no_flexver(rkbuf); /* The client id. */
    rd_kafka_buf_skip_tags(rkbuf);
    rd_kafka_buf_skip_str(rkbuf); /* The transactional id. */
    rd_kafka_buf_skip(rkbuf, sizeof(int16_t) + sizeof(int32_t)); /* The acks and the time-out. */
    rd_kafka_buf_read_arraycnt(rkbuf, &count, 1);
    rd_kafka_buf_skip_str(rkbuf); /* The topic. */
    rd_kafka_buf_read_arraycnt(rkbuf, &count, 1);

    /* The empty tags of the topic and of the request follow. */
    const size_t trailer_len = rkbuf->rkbuf_flags & RD_KAFKA_OP_F_FLEXVER ? 2 : 0;
    copy_bytes(to, rkbuf, rd_slice_offset(&rkbuf->rkbuf_reader), rd_slice_remains(&rkbuf->rkbuf_reader) - trailer_len);
    return;
err_parse:
    RD_BUG("A produce request has an unexpected layout");
}

static part_t *find_part(parts_t *all, const rd_kafkap_str_t *topic, int32_t partition) {
    for (part_t *part = all->parts; part < all->parts + all->count; part++) {
        const rd_kafka_toppar_t *rktp = partition_of(part);
        if (rktp->rktp_partition == partition && rd_kafkap_str_cmp(rktp->rktp_rkt->rkt_topic, topic) == 0)
            return part;
    }
    return NULL;
}

/* Notes where each part's answer is, and leaves the reader at the fields that follow all topics. */
static rd_kafka_resp_err_t locate_answers(rd_kafka_buf_t *rkbuf, parts_t *all) {
    const int log_decode_errors = LOG_ERR;
    int32_t topics;
    rd_kafka_buf_read_arraycnt(rkbuf, &topics, MAX_PARTS);
    while (topics-- > 0) {
        rd_kafkap_str_t topic;
        int32_t partitions;
        rd_kafka_buf_read_str(rkbuf, &topic);
        rd_kafka_buf_read_arraycnt(rkbuf, &partitions, MAX_PARTS);
        while (partitions-- > 0) {
            const size_t start = rd_slice_abs_offset(&rkbuf->rkbuf_reader);
            int32_t partition;
            rd_kafka_buf_read_i32(rkbuf, &partition);
            /* The error code, the offset, the time and the log's first offset. */
            rd_kafka_buf_skip(rkbuf, sizeof(int16_t) + 3 * sizeof(int64_t));
            if (rkbuf->rkbuf_reqhdr.ApiVersion >= 8) {
                int32_t record_errors;
                rd_kafka_buf_read_arraycnt(rkbuf, &record_errors, -1);
                while (record_errors-- > 0) {
                    rd_kafka_buf_skip(rkbuf, sizeof(int32_t));
                    rd_kafka_buf_skip_str(rkbuf);
                    rd_kafka_buf_skip_tags(rkbuf);
                }
                rd_kafka_buf_skip_str(rkbuf); /* The error's message. */
            }
            rd_kafka_buf_skip_tags(rkbuf);
            part_t *part = find_part(all, &topic, partition);
            if (part) {
                part->answer_start = start;
                part->answer_len = rd_slice_abs_offset(&rkbuf->rkbuf_reader) - start;
            }
        }
        rd_kafka_buf_skip_tags(rkbuf);
    }
    return RD_KAFKA_RESP_ERR_NO_ERROR;
err_parse:
    return rkbuf->rkbuf_err;
}

/* Makes the answer that the broker would have given to this part alone. */
static rd_kafka_buf_t *own_answer(rd_kafka_broker_t *rkb, const rd_kafka_buf_t *combined, const part_t *part) {
    const rd_kafkap_str_t *topic = partition_of(part)->rktp_rkt->rkt_topic;
    const size_t trailer_len = rd_slice_remains(&combined->rkbuf_reader);
    const size_t len = 3 * sizeof(int32_t) + RD_KAFKAP_STR_LEN(topic) + part->answer_len + trailer_len;
    rd_kafka_buf_t *answer = rd_kafka_buf_new(1, len);
    answer->rkbuf_flags |= combined->rkbuf_flags & RD_KAFKA_OP_F_FLEXVER;
    answer->rkbuf_reqhdr = combined->rkbuf_reqhdr;
    answer->rkbuf_rkb = rkb;
    rd_kafka_broker_keep(rkb);
    rd_kafka_buf_write_arraycnt(answer, 1);
    rd_kafka_buf_write_kstr(answer, topic);
    rd_kafka_buf_write_arraycnt(answer, 1);
    copy_bytes(answer, combined, part->answer_start, part->answer_len);
    rd_kafka_buf_write_tags_empty(answer);
    copy_bytes(answer, combined, rd_slice_abs_offset(&combined->rkbuf_reader), trailer_len);
    rd_slice_init_full(&answer->rkbuf_reader, &answer->rkbuf_buf);
    return answer;
}

/* librdkafka calls this once, whether the request was answered, timed out, lost its connection or was purged. */
static void answer_parts(rd_kafka_t *rk,
                         rd_kafka_broker_t *rkb,
                         rd_kafka_resp_err_t error,
                         rd_kafka_buf_t *answer,
                         rd_kafka_buf_t *request,
                         void *opaque) {
    parts_t *all = opaque;
    if (!error)
        error = answer ? locate_answers(answer, all) : RD_KAFKA_RESP_ERR__BAD_MSG;
    for (const part_t *part = all->parts; part < all->parts + all->count; part++) {
        /* Whether a request was sent decides whether its records may have been written. */
        part->request->rkbuf_flags |= request->rkbuf_flags & RD_KAFKA_OP_F_SENT;
        if (!error && part->answer_len > 0)
            rd_kafka_buf_callback(rk, rkb, error, own_answer(rkb, answer, part), part->request);
        else
            rd_kafka_buf_callback(rk, rkb, error ? error : RD_KAFKA_RESP_ERR__BAD_MSG, NULL, part->request);
    }
    rd_free(all);
}

static int end_of_topic(const parts_t *all, int start) {
    int end = start + 1;
    while (end < all->count && compare_topics(&all->parts[start], &all->parts[end]) == 0)
        end++;
    return end;
}

/* All topics of a client have the same acks and time-out, and all requests to a broker the same version. */
static rd_kafka_buf_t *combine(rd_kafka_broker_t *rkb, parts_t *all) {
    qsort(all->parts, all->count, sizeof(part_t), compare_topics);
    const rd_kafka_buf_t *first = all->parts[0].request;
    const rd_kafka_topic_conf_t *conf = &partition_of(&all->parts[0])->rktp_rkt->rkt_conf;
    const rd_bool_t is_flexible = (first->rkbuf_flags & RD_KAFKA_OP_F_FLEXVER) != 0;
    rd_kafka_buf_t *request = rd_kafka_buf_new_flexver_request(rkb, RD_KAFKAP_Produce, 1, all->bytes, is_flexible);
    rd_kafka_buf_ApiVersion_set(request, first->rkbuf_reqhdr.ApiVersion, first->rkbuf_features);
    rd_kafka_buf_write_kstr(request, rkb->rkb_rk->rk_eos.transactional_id);
    rd_kafka_buf_write_i16(request, conf->required_acks);
    rd_kafka_buf_write_i32(request, conf->request_timeout_ms);

    int topics = 0;
    for (int at = 0; at < all->count; at = end_of_topic(all, at))
        topics++;
    rd_kafka_buf_write_arraycnt(request, topics);
    for (int at = 0; at < all->count;) {
        const int end = end_of_topic(all, at);
        rd_kafka_buf_write_kstr(request, partition_of(&all->parts[at])->rktp_rkt->rkt_topic);
        rd_kafka_buf_write_arraycnt(request, end - at);
        for (; at < end; at++)
            copy_partition(request, all->parts[at].request);
        rd_kafka_buf_write_tags_empty(request);
    }
    return request;
}

static void ferrule_send_gathered(rd_kafka_broker_t *rkb) {
    if (gathered.count == 1) {
        rd_kafka_bufq_enq(&rkb->rkb_outbufs, gathered.parts[0].request);
    } else if (gathered.count > 1) {
        parts_t *all = rd_malloc(sizeof(parts_t));
        *all = gathered;
        rd_kafka_broker_buf_enq_replyq(rkb, combine(rkb, all), RD_KAFKA_NO_REPLYQ, answer_parts, all);
    }
    gathered.count = 0;
    gathered.bytes = 0;
}

/* Has librdkafka make a partition's request, and takes it back from the end of the output queue if it is small. */
static int ferrule_produce(rd_kafka_broker_t *rkb, rd_kafka_toppar_t *rktp, rd_kafka_pid_t pid, uint64_t base_msgid) {
    const int records = rd_kafka_ProduceRequest(rkb, rktp, pid, base_msgid);
    rd_kafka_buf_t *request = NULL;
    rd_kafka_buf_t *queued;
    TAILQ_FOREACH(queued, &rkb->rkb_outbufs.rkbq_bufs, rkbuf_link) {
        request = queued;
    }
    if (records <= 0 || !request || request->rkbuf_reqhdr.ApiKey != RD_KAFKAP_Produce || request->rkbuf_batch.rktp != rktp)
        return records;

    const size_t bytes = rd_buf_len(&request->rkbuf_buf);
    const size_t max_bytes = rkb->rkb_rk->rk_conf.max_msg_size;
    const rd_bool_t is_answered = !(request->rkbuf_flags & RD_KAFKA_OP_F_NO_RESPONSE);
    if (bytes > max_bytes / 4 || !is_answered || request->rkbuf_reqhdr.ApiVersion < MIN_COMBINED_VERSION)
        return records;

    rd_kafka_bufq_deq(&rkb->rkb_outbufs, request);
    gathered.parts[gathered.count++] = (part_t){.request = request};
    gathered.bytes += bytes;
    if (gathered.count == MAX_PARTS || gathered.bytes > max_bytes - max_bytes / 4)
        ferrule_send_gathered(rkb);
    return records;
}
