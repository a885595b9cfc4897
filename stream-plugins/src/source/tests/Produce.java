// Writes with Pulsar's own Java client, whose encodings are the ones met in production.

import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.*;

class Produce {
    public static void main(String[] arguments) throws Exception {
        try (var client = PulsarClient.builder().serviceUrl(arguments[0]).build()) {
            for (var codec : CompressionType.values()) {
                var builder = client.newProducer().topic(arguments[1]).compressionType(codec).compressionMinMsgBodySize(0);
                try (var batches = builder.clone().batchingMaxPublishDelay(1, TimeUnit.HOURS).create()) {
                    write(batches, "small");
                }
                try (var chunks = builder.enableBatching(false).enableChunking(true).chunkMaxMessageSize(40).create()) {
                    write(chunks, "large ".repeat(2000));
                }
            }
        }
        System.exit(0);
    }

    static void write(Producer<byte[]> producer, String value) throws Exception {
        producer.newMessage().key("text").property("name", "value").value(value.getBytes()).sendAsync();
        producer.newMessage().keyBytes(new byte[] {0, -1}).value(null).sendAsync();
        producer.newMessage().value(new byte[0]).sendAsync();
        producer.flush();
    }
}
