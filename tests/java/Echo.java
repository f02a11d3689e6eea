// Connectors for a real Kafka Connect. Their twins for Ferrule are in tests/plugins/probe/src/echo.rs.

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.*;
import org.apache.kafka.connect.header.*;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.sink.*;
import org.apache.kafka.connect.source.*;

public class Echo {
    static JsonConverter json() {
        JsonConverter converter = new JsonConverter();
        converter.configure(Map.of("replace.null.with.default", "false", "decimal.format", "NUMERIC"), false);
        return converter;
    }

    static void append(String file, String text) {
        try {
            Files.writeString(Path.of(file), text, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    public static class EchoSource extends SourceConnector {
        Map<String, String> config;

        public String version() { return "1"; }
        public void start(Map<String, String> config) { this.config = config; }
        public Class<? extends Task> taskClass() { return Sender.class; }
        public List<Map<String, String>> taskConfigs(int max) { return List.of(config); }
        public void stop() {}
        public ConfigDef config() { return new ConfigDef(); }
    }

    public static class Sender extends SourceTask {
        final JsonConverter json = json();
        final AtomicInteger unsettled = new AtomicInteger();
        Map<String, String> config;
        boolean sent;

        public String version() { return "1"; }
        public void start(Map<String, String> config) { this.config = config; }
        public void stop() {}

        SchemaAndValue typed(JsonNode envelope) {
            boolean absent = envelope == null || envelope.isNull();
            return json.toConnectData("", absent ? null : envelope.toString().getBytes(StandardCharsets.UTF_8));
        }

        public List<SourceRecord> poll() throws InterruptedException {
            if (sent) {
                Thread.sleep(100);
                return null;
            }
            sent = true;
            List<SourceRecord> records = new ArrayList<>();
            try {
                for (JsonNode record : new ObjectMapper().readTree(config.get("records"))) {
                    SchemaAndValue key = typed(record.get("key")), value = typed(record.get("value"));
                    Headers headers = new ConnectHeaders();
                    record.path("headers").properties().forEach(h -> headers.add(h.getKey(), typed(h.getValue())));
                    records.add(new SourceRecord(Map.of(), Map.of(), config.get("topic"), null, key.schema(), key.value(),
                            value.schema(), value.value(), record.get("timestamp").asLong(), headers));
                }
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
            unsettled.set(records.size());
            return records;
        }

        public void commitRecord(SourceRecord record, RecordMetadata metadata) {
            if (unsettled.decrementAndGet() == 0) append(config.get("file"), "");
        }
    }

    public static class EchoSink extends SinkConnector {
        Map<String, String> config;

        public String version() { return "1"; }
        public void start(Map<String, String> config) { this.config = config; }
        public Class<? extends Task> taskClass() { return Describer.class; }
        public List<Map<String, String>> taskConfigs(int max) { return List.of(config); }
        public void stop() {}
        public ConfigDef config() { return new ConfigDef(); }
    }

    public static class Describer extends SinkTask {
        final JsonConverter json = json();
        String file;

        public String version() { return "1"; }
        public void start(Map<String, String> config) { file = config.get("file"); }
        public void stop() {}

        String describe(String label, Schema schema, Object value) {
            String line = label + ": " + (value instanceof byte[] bytes ? Base64.getEncoder().encodeToString(bytes) : value);
            if (label.startsWith("header") && (value instanceof List || value instanceof Map)) return line + "\n";
            try {
                return line + " = " + new String(json.fromConnectData("", schema, value), StandardCharsets.UTF_8) + "\n";
            } catch (RuntimeException noJson) {
                return line + "\n";
            }
        }

        public void put(Collection<SinkRecord> records) {
            for (SinkRecord record : records) {
                String text = record.originalKafkaOffset() + " of " + record.originalTopic() + " in " + record.topic() + "\n";
                if (record.keySchema() != null || record.key() != null) text += describe("key", record.keySchema(), record.key());
                text += describe("value", record.valueSchema(), record.value());
                for (Header header : record.headers()) text += describe("header " + header.key(), header.schema(), header.value());
                append(file, text);
            }
        }
    }
}
