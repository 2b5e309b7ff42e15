package peers;

import com.alibaba.fastjson2.JSONObject;
import com.github.shyiko.mysql.binlog.BinaryLogClient;
import com.github.shyiko.mysql.binlog.event.UpdateRowsEventData;
import com.github.shyiko.mysql.binlog.event.deserialization.EventDeserializer;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.async.RedisAsyncCommands;
import java.util.logging.Level;
import java.util.logging.Logger;

/** The job "follow", by any reader of the binlog. */
final class BinlogFollower implements Peer {
  interface Reader {
    /** Gives the seconds until the last delete is done. */
    double follow(Setup setup, JSONObject job, Deletes deletes) throws Exception;
  }

  private final Setup setup;
  private final Reader reader;
  private final RedisClient client;
  private final RedisAsyncCommands<String, String> redis;

  BinlogFollower(Setup setup, Reader reader) {
    Logger.getLogger("").setLevel(Level.WARNING);
    this.setup = setup;
    this.reader = reader;
    client = setup.lettuce();
    redis = client.connect().async();
  }

  @Override
  public Figures run(JSONObject job) throws Exception {
    return new Figures(reader.follow(setup, job, new Deletes(redis, job.getLongValue("rows"))), 0);
  }

  /** By mysql-binlog-connector-java, which Debezium is built on. Text is left undecoded. */
  static double connector(Setup setup, JSONObject job, Deletes deletes) throws Exception {
    var decoder = new EventDeserializer();
    decoder.setCompatibilityMode(EventDeserializer.CompatibilityMode.CHAR_AND_BINARY_AS_BYTE_ARRAY);
    var binlog = new BinaryLogClient(Setup.HOST, setup.mysql(), "root", "");
    binlog.setEventDeserializer(decoder);
    binlog.setBinlogFilename(job.getString("file"));
    binlog.setBinlogPosition(job.getLongValue("offset"));
    binlog.registerEventListener(
        event -> {
          if (event.getData() instanceof UpdateRowsEventData update) {
            update.getRows().forEach(row -> deletes.add(row.getValue()[0]));
          }
        });
    long began = System.nanoTime();
    binlog.connect(10_000);
    deletes.await();
    double seconds = Figures.secondsSince(began);
    binlog.disconnect();
    return seconds;
  }

  @Override
  public void close() {
    client.shutdown();
  }
}
