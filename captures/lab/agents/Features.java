import com.fasterxml.jackson.databind.JsonNode;
import java.util.*;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.schema.*;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.apache.pulsar.client.impl.auth.AuthenticationToken;
import org.apache.pulsar.common.schema.*;

/** The Java agent's requests and options that go beyond plain publishing and consuming. */
class Features {
    static void handle(String name, JsonNode r) throws Exception {
        switch (r.get("op").asText()) {
            case "transact" -> transact(name, r);
            case "relay" -> relay(name, r);
            case "records" -> records(name, r);
            case "record_consumer" -> recordConsumer(name, r);
            case "table_view" -> Agent.clientOf(r).newTableViewBuilder(Schema.BYTES).topic(r.get("topic").asText()).create();
            case "seek" -> seek(Agent.closeables.get(name), System.currentTimeMillis() - r.get("back_ms").asLong());
            case "has_more" -> ((Reader<?>) Agent.closeables.get(name)).hasMessageAvailable();
            case "bare_consumer" -> new BareConsumer(name, r);
            default -> throw new IllegalArgumentException(r.toString());
        }
    }

    static void configure(ClientBuilder b, JsonNode r) throws PulsarClientException {
        b.enableTransaction(r.path("transactions").asBoolean());
        if (r.has("token_file")) b.authentication(AuthenticationToken.class.getName(), "file://" + r.get("token_file").asText());
    }

    static void configure(ProducerBuilder<?> b, JsonNode r) {
        if (r.has("public_key")) b.addEncryptionKey("canary-key-name").defaultCryptoKeyReader("file://" + r.get("public_key").asText());
    }

    static void configure(ConsumerBuilder<?> b, JsonNode r) {
        b.readCompacted(r.path("compacted").asBoolean());
        if (r.has("private_key")) b.defaultCryptoKeyReader("file://" + r.get("private_key").asText());
    }

    /** Publishes `count` transactions of `size` messages, each open for `open_ms`. */
    static void transact(String name, JsonNode r) throws Exception {
        for (int n = 1; n <= r.get("count").asInt(); n++) {
            Transaction txn = Agent.clientOf(r).newTransaction().build().get();
            for (int i = 0; i < r.get("size").asInt(); i++) {
                Agent.producers.get(name).newMessage(txn).key("canary-key-" + (n * 31 + i) % 200).value("canary-payload".getBytes()).sendAsync();
            }
            Thread.sleep(r.get("open_ms").asInt());
            end(txn, n, r);
        }
    }

    /** Consumes, publishes through `producer` and acknowledges, `size` messages to a transaction. */
    static void relay(String name, JsonNode r) throws Exception {
        Consumer<byte[]> consumer = Agent.consumerBuilder(name, r).subscribe();
        Producer<byte[]> producer = Agent.producers.get(r.get("producer").asText());
        boolean cumulative = r.path("on_message").asText().equals("cumulative");
        AtomicLong transactions = new AtomicLong();
        Agent.loop(() -> {
            List<Message<byte[]>> taken = new ArrayList<>();
            while (taken.size() < r.get("size").asInt()) taken.add(consumer.receive());
            Transaction txn = Agent.clientOf(r).newTransaction().build().get();
            for (Message<byte[]> m : taken) {
                producer.newMessage(txn).value(m.getValue()).sendAsync();
                if (!cumulative) consumer.acknowledgeAsync(m.getMessageId(), txn).get();
            }
            if (cumulative) consumer.acknowledgeCumulativeAsync(taken.get(taken.size() - 1).getMessageId(), txn).get();
            // The broker delivers again by itself only what was acknowledged individually.
            if (!end(txn, transactions.incrementAndGet(), r) && cumulative) consumer.redeliverUnacknowledgedMessages();
            return true;
        });
    }

    /** Whether the `n`th transaction was committed. */
    static boolean end(Transaction txn, long n, JsonNode r) throws Exception {
        boolean commit = n % r.path("abort_every").asInt(Integer.MAX_VALUE) != 0;
        (commit ? txn.commit() : txn.abort()).get();
        return commit;
    }

    /** Publishes records of one `field`. Half way, the schema gains another. */
    static void records(String name, JsonNode r) throws Exception {
        String field = "{'name': 'note', 'type': '" + r.path("field").asText("string") + "', 'doc': 'canary-field'}";
        GenericSchema<GenericRecord> first = schema(r, field);
        GenericSchema<GenericRecord> second = schema(r, field + ", {'name': 'more', 'type': 'string', 'default': 'canary-default'}");
        Producer<GenericRecord> producer = Agent.clientOf(r).newProducer(first).topic(r.get("topic").asText())
            .producerName(name).property("owner", "canary-producer").create();
        for (int n = 0, count = r.get("count").asInt(); n < count; n++) {
            GenericSchema<GenericRecord> schema = n < count / 2 ? first : second;
            GenericRecordBuilder record = schema.newRecordBuilder().set("note", "canary-payload-" + n);
            if (schema == second) record.set("more", "canary-more");
            producer.newMessage(schema).value(record.build()).send();
            Thread.sleep(r.get("gap_ms").asInt());
        }
    }

    static GenericSchema<GenericRecord> schema(JsonNode r, String fields) {
        String text = "{'type': 'record', 'name': 'Order', 'doc': 'canary-schema', 'fields': [" + fields + "]}";
        return Schema.generic(SchemaInfo.builder().name("canary-schema-name").type(SchemaType.valueOf(r.get("format").asText()))
            .schema(text.replace('\'', '"').getBytes()).properties(Map.of("canary-name", "canary-value")).build());
    }

    /** Has no schema of its own, so it asks the broker for each version that it meets. */
    static void recordConsumer(String name, JsonNode r) throws Exception {
        Consumer<GenericRecord> consumer = Agent.clientOf(r).newConsumer(Schema.AUTO_CONSUME()).topic(r.get("topic").asText())
            .subscriptionName(r.get("subscription").asText()).subscriptionType(SubscriptionType.Shared).consumerName(name)
            .property("owner", "canary-consumer").subscriptionProperties(Map.of("owner", "canary-subscription")).subscribe();
        Agent.loop(() -> {
            Message<GenericRecord> m = consumer.receive();
            m.getValue();
            consumer.acknowledge(m);
            return true;
        });
    }

    static void seek(Object readerOrConsumer, long time) throws Exception {
        if (readerOrConsumer instanceof Reader<?> reader) reader.seek(time);
        else ((Consumer<?>) readerOrConsumer).seek(time);
    }
}
