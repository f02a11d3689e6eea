/* Hands OAUTHBEARER, GSSAPI and AWS_MSK_IAM to Ferrule. build.rs puts this into librdkafka's code for SASL.
 *
 * librdkafka's own would link Cyrus SASL and curl, and it has none for IAM. src/kafka/ffi/security.rs is the other side.
 */

void *ferrule_login_begin(const char *settings, const char *hostname, char *errstr, size_t errstr_size);
int ferrule_login_respond(void *exchange, const void *challenge, size_t size, const void **response,
                          size_t *response_size, char *errstr, size_t errstr_size);
void ferrule_login_end(void *exchange);

static int ferrule_recv(rd_kafka_transport_t *rktrans, const void *challenge, size_t size, char *errstr,
                        size_t errstr_size) {
    const void *response;
    size_t response_size;
    int responds = ferrule_login_respond(rktrans->rktrans_sasl.state, challenge, size, &response, &response_size,
                                         errstr, errstr_size);
    if (responds == 1)
        return rd_kafka_sasl_send(rktrans, response, (int)response_size, errstr, errstr_size);
    if (responds == 0)
        rd_kafka_sasl_auth_done(rktrans);
    return responds;
}

static void ferrule_close(rd_kafka_transport_t *rktrans) {
    ferrule_login_end(rktrans->rktrans_sasl.state);
    rktrans->rktrans_sasl.state = NULL;
}

/* This is called again on an open connection when its session is about to expire. */
static int ferrule_client_new(rd_kafka_transport_t *rktrans, const char *hostname, char *errstr, size_t errstr_size) {
    const char *settings = rktrans->rktrans_rkb->rkb_rk->rk_conf.sasl.oauthbearer_config;
    ferrule_close(rktrans);
    rktrans->rktrans_sasl.state = ferrule_login_begin(settings, hostname, errstr, errstr_size);
    if (!rktrans->rktrans_sasl.state)
        return -1;
    return ferrule_recv(rktrans, NULL, 0, errstr, errstr_size);
}

static const struct rd_kafka_sasl_provider ferrule_provider = {
    .name = "Ferrule",
    .client_new = ferrule_client_new,
    .recv = ferrule_recv,
    .close = ferrule_close,
};

static rd_bool_t ferrule_provides(const char *mechanism) {
    return strcmp(mechanism, "PLAIN") != 0 && strncmp(mechanism, "SCRAM-", strlen("SCRAM-")) != 0;
}
