package peers;

import com.alibaba.fastjson2.JSONObject;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.ChangeEventFormat;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.storage.MemoryOffsetBackingStore;

/** Debezium's embedded engine, with no Kafka and no converter. Its start-up is not timed. */
public final class Debezium {
  private static volatile String savedOffset;

  private Debezium() {}

  /** The engine makes its store by name, and finds the job's position in it. */
  public static final class Offsets extends MemoryOffsetBackingStore {
    @Override
    public Future<Map<ByteBuffer, ByteBuffer>> get(Collection<ByteBuffer> keys) {
      byte[] offset = savedOffset.getBytes(StandardCharsets.UTF_8);
      keys.forEach(key -> data.putIfAbsent(key, ByteBuffer.wrap(offset)));
      return super.get(keys);
    }

    @Override
    public Set<Map<String, Object>> connectorPartitions(String connector) {
      return Set.of();
    }
  }

  static double follow(Setup setup, JSONObject job, Deletes deletes) throws Exception {
    savedOffset = JSONObject.of("file", job.get("file"), "pos", job.get("offset")).toString();
    var began = new AtomicLong();
    try (var engine =
        DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
            .using(settings(setup))
            .using((success, message, cause) -> deletes.fail(new Exception(message, cause)))
            .notifying(
                (events, committer) -> {
                  began.compareAndSet(0, System.nanoTime());
                  for (var event : events) {
                    if (event.record().topic().endsWith(".product")) {
                      deletes.add(((Struct) event.record().key()).get("id"));
                    }
                  }
                  committer.markBatchFinished();
                })
            .build()) {
      new Thread(engine).start();
      deletes.await();
      return Figures.secondsSince(began.get());
    }
  }

  private static Properties settings(Setup setup) {
    var settings = new Properties();
    settings.put("name", "bench");
    settings.put("topic.prefix", "bench");
    settings.put("connector.class", "io.debezium.connector.mysql.MySqlConnector");
    settings.put("database.hostname", Setup.HOST);
    settings.put("database.port", String.valueOf(setup.mysql()));
    settings.put("database.user", "root");
    settings.put("database.password", "");
    settings.put("database.server.id", "77");
    settings.put("database.ssl.mode", "disabled");
    settings.put("table.include.list", setup.database() + ".product");
    settings.put("offset.storage", Offsets.class.getName());
    settings.put("schema.history.internal", "io.debezium.relational.history.MemorySchemaHistory");
    settings.put("snapshot.mode", "recovery");
    settings.put("include.schema.changes", "false");
    // By default it sleeps for 500 ms whenever its queue is short.
    settings.put("poll.interval.ms", "5");
    return settings;
  }
}
