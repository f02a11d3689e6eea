// Iceberg's own REST catalog, and under /java/ what the tests need of Java's readers and of AWS's SDK.
// Arguments: the port, and MinIO's endpoint, access key and secret.

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import jakarta.servlet.http.*;
import java.io.*;
import java.math.BigDecimal;
import java.net.*;
import java.nio.ByteBuffer;
import java.nio.file.*;
import java.time.*;
import java.time.format.DateTimeFormatter;
import java.util.*;
import org.apache.avro.file.DataFileStream;
import org.apache.avro.generic.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.*;
import org.apache.iceberg.catalog.*;
import org.apache.iceberg.data.*;
import org.apache.iceberg.data.Record;
import org.apache.iceberg.data.parquet.GenericParquetWriter;
import org.apache.iceberg.expressions.ExpressionParser;
import org.apache.iceberg.hadoop.HadoopTables;
import org.apache.iceberg.io.DataWriter;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.parquet.Parquet;
import org.apache.iceberg.rest.*;
import org.apache.parquet.avro.AvroParquetReader;
import org.apache.parquet.io.LocalInputFile;
import org.eclipse.jetty.ee10.servlet.*;
import org.eclipse.jetty.server.Server;
import software.amazon.awssdk.auth.credentials.*;
import software.amazon.awssdk.http.*;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.s3.S3Client;

public class Lake extends HttpServlet {
    static final ObjectMapper JSON = new ObjectMapper();
    static final JdbcCatalog catalog = new JdbcCatalog();
    static AwsBasicCredentials key;
    static S3Client s3;

    public static void main(String[] arguments) throws Exception {
        key = AwsBasicCredentials.create(arguments[2], arguments[3]);
        s3 = S3Client.builder().endpointOverride(URI.create(arguments[1])).region(Region.US_EAST_1).forcePathStyle(true)
            .credentialsProvider(StaticCredentialsProvider.create(key)).build();
        s3.createBucket(request -> request.bucket("warehouse"));
        catalog.initialize("lake", Map.of(
            "uri", "jdbc:sqlite:catalog.db?synchronous=OFF", "clients", "1", "warehouse", "s3://warehouse",
            "io-impl", "org.apache.iceberg.aws.s3.S3FileIO", "s3.endpoint", arguments[1], "s3.path-style-access", "true",
            "s3.access-key-id", arguments[2], "s3.secret-access-key", arguments[3], "client.region", "us-east-1"));
        ServletContextHandler routes = new ServletContextHandler();
        routes.getServletHandler().setDecodeAmbiguousURIs(true);
        routes.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");
        routes.addServlet(new ServletHolder(new Lake()), "/java/*");
        Server server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])));
        server.getConnectors()[0].getConnectionFactory(org.eclipse.jetty.server.HttpConnectionFactory.class)
            .getHttpConfiguration().setUriCompliance(org.eclipse.jetty.http.UriCompliance.UNSAFE);
        server.setHandler(routes);
        server.start();
    }

    @Override
    protected void doPost(HttpServletRequest request, HttpServletResponse response) throws IOException {
        Object answer;
        try {
            answer = answer(request.getPathInfo().substring(1), JSON.readTree(request.getInputStream()));
        } catch (Exception error) {
            StringWriter trace = new StringWriter();
            error.printStackTrace(new PrintWriter(trace));
            response.setStatus(500);
            answer = trace.toString();
        }
        JSON.writeValue(response.getOutputStream(), answer);
    }

    static Object answer(String action, JsonNode question) throws Exception {
        String bucket = question.path("bucket").asText();
        String objectKey = question.path("key").asText();
        switch (action) {
            case "create-bucket":
                return s3.createBucket(request -> request.bucket(bucket)).location();
            case "keys":
                return s3.listObjectsV2Paginator(request -> request.bucket(bucket).prefix(objectKey)).contents().stream().map(one -> one.key()).toList();
            case "uploads":
                return s3.listMultipartUploads(request -> request.bucket(bucket)).uploads().stream().map(one -> one.key()).toList();
            case "begin-upload":
                return s3.createMultipartUpload(request -> request.bucket(bucket).key(objectKey)).uploadId();
            case "abort-uploads":
                for (var upload : s3.listMultipartUploads(request -> request.bucket(bucket)).uploads()) {
                    s3.abortMultipartUpload(request -> request.bucket(bucket).key(upload.key()).uploadId(upload.uploadId()));
                }
                return true;
            case "tags":
                return s3.getObjectTagging(request -> request.bucket(bucket).key(objectKey)).tagSet().stream().map(tag -> tag.key() + "=" + tag.value()).sorted().toList();
            case "object":
                return records(objectKey, s3.getObjectAsBytes(request -> request.bucket(bucket).key(objectKey)).asByteArray());
            case "sign":
                return sign(question);
            default:
                String name = question.get("table").asText();
                if (!name.startsWith("/") && !catalog.tableExists(TableIdentifier.parse(name))) {
                    return null;
                }
                return onTable(action, name.startsWith("/") ? new HadoopTables(new Configuration()).load(name) : catalog.loadTable(TableIdentifier.parse(name)), question);
        }
    }

    static Object onTable(String action, Table table, JsonNode question) throws Exception {
        TableScan scan = table.newScan();
        IcebergGenerics.ScanBuilder rows = IcebergGenerics.read(table);
        if (question.has("filter")) {
            var filter = ExpressionParser.fromJson(question.get("filter").toString(), table.schema());
            scan = scan.filter(filter);
            rows = rows.where(filter);
        }
        if (question.has("snapshot")) {
            rows = rows.useSnapshot(question.get("snapshot").asLong());
        }
        List<Object> found = new ArrayList<>();
        switch (action) {
            case "rows":
                try (var records = rows.build()) {
                    records.forEach(record -> found.add(plain(record)));
                }
                return found;
            case "files":
                for (FileScanTask task : scan.planFiles()) {
                    var deletes = task.deletes().stream().map(file -> file.content() + " " + file.location()).toList();
                    found.add(Map.of("path", task.file().location(), "deletes", deletes, "partition", task.spec().partitionToPath(task.file().partition())));
                }
                return found;
            case "rewrite":
                return rewrite(table);
            default:
                throw new IllegalArgumentException(action);
        }
    }

    /** Replaces all files of a table that has no partitions with one, in reverse order, as another engine's compaction might. */
    static boolean rewrite(Table table) throws IOException {
        long snapshot = table.currentSnapshot().snapshotId();
        LinkedList<Record> rows = new LinkedList<>();
        IcebergGenerics.read(table).useSnapshot(snapshot).build().forEach(rows::addFirst);
        DataWriter<Record> writer = Parquet.writeData(table.io().newOutputFile(table.location() + "/data/java-" + UUID.randomUUID() + ".parquet"))
            .forTable(table).createWriterFunc(GenericParquetWriter::create).build();
        rows.forEach(writer::write);
        writer.close();
        RewriteFiles rewrite = table.newRewrite().validateFromSnapshot(snapshot).addFile(writer.toDataFile());
        for (FileScanTask task : table.newScan().useSnapshot(snapshot).planFiles()) {
            rewrite.deleteFile(task.file());
            task.deletes().forEach(rewrite::deleteFile);
        }
        rewrite.commit();
        return true;
    }

    /** Signs as AWS's SDK does. With a time, that repeats a signature. */
    static Object sign(JsonNode question) {
        var request = SdkHttpRequest.builder().uri(URI.create(question.get("uri").asText())).method(SdkHttpMethod.fromValue(question.get("method").asText()));
        question.get("headers").properties().forEach(header -> request.putHeader(header.getKey(), header.getValue().get(0).asText()));
        String service = question.path("service").asText("s3");
        var format = DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX");
        Instant time = question.has("time") ? OffsetDateTime.parse(question.get("time").asText(), format).toInstant() : Instant.now();
        var signed = software.amazon.awssdk.auth.signer.params.Aws4SignerParams.builder().awsCredentials(key).signingName(service)
            .signingRegion(Region.of(question.get("region").asText())).signingClockOverride(Clock.fixed(time, ZoneOffset.UTC)).doubleUrlEncode(!service.equals("s3")).build();
        String payloadHash = request.firstMatchingHeader("x-amz-content-sha256").orElseThrow();
        var signer = new software.amazon.awssdk.auth.signer.internal.BaseAws4Signer() {
            @Override
            protected String calculateContentHash(SdkHttpFullRequest.Builder ignored, software.amazon.awssdk.auth.signer.params.Aws4SignerParams parameters, software.amazon.awssdk.core.checksums.SdkChecksum checksum) {
                return payloadHash;
            }
        };
        var whole = SdkHttpFullRequest.builder().uri(request.build().getUri()).method(request.method()).headers(request.headers()).build();
        return Map.of("uri", question.get("uri").asText(), "headers", signer.sign(whole, signed).headers());
    }

    static List<Object> records(String name, byte[] content) throws IOException {
        List<Object> records = new ArrayList<>();
        if (name.endsWith(".avro")) {
            new DataFileStream<>(new ByteArrayInputStream(content), new GenericDatumReader<>()).forEach(record -> records.add(plain(record)));
        } else if (name.endsWith(".parquet")) {
            Path file = java.nio.file.Files.write(Path.of(UUID.randomUUID() + ".parquet"), content);
            try (var reader = AvroParquetReader.builder(new LocalInputFile(file)).withDataModel(new GenericData()).set("parquet.avro.add-list-element-records", "false").build()) {
                for (Object record; (record = reader.read()) != null; ) {
                    records.add(plain(record));
                }
            }
        } else {
            InputStream bytes = new ByteArrayInputStream(content);
            records.addAll(new String((name.endsWith(".gz") ? new java.util.zip.GZIPInputStream(bytes) : bytes).readAllBytes(), "UTF-8").lines().toList());
        }
        return records;
    }

    /** Gives a value as JSON: bytes in hexadecimal, a date as days, and a time as microseconds. */
    static Object plain(Object value) {
        Map<String, Object> members = new LinkedHashMap<>();
        if (value instanceof Record record) {
            record.struct().fields().forEach(field -> members.put(field.name(), plain(record.getField(field.name()))));
            // The reader adds this column if a file has deletes.
            members.remove(MetadataColumns.ROW_POSITION.name());
            return members;
        } else if (value instanceof org.apache.avro.generic.GenericRecord record) {
            record.getSchema().getFields().forEach(field -> members.put(field.name(), plain(record.get(field.pos()))));
            return members;
        } else if (value instanceof Map<?, ?> map) {
            map.forEach((name, member) -> members.put(name.toString(), plain(member)));
            return members;
        } else if (value instanceof Collection<?> items) {
            return items.stream().map(Lake::plain).toList();
        } else if (value instanceof ByteBuffer buffer) {
            return plain(org.apache.iceberg.util.ByteBuffers.toByteArray(buffer));
        } else if (value instanceof GenericFixed fixed) {
            return plain(fixed.bytes());
        } else if (value instanceof byte[] bytes) {
            return HexFormat.of().formatHex(bytes);
        } else if (value instanceof BigDecimal decimal) {
            return decimal.toPlainString();
        } else if (value instanceof LocalDate date) {
            return date.toEpochDay();
        } else if (value instanceof LocalTime time) {
            return time.toNanoOfDay() / 1000;
        } else if (value instanceof LocalDateTime time) {
            return plain(time.atOffset(ZoneOffset.UTC));
        } else if (value instanceof OffsetDateTime time) {
            return time.toEpochSecond() * 1_000_000 + time.getNano() / 1000;
        }
        return value instanceof CharSequence || value instanceof UUID ? value.toString() : value;
    }
}
