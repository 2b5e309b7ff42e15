package peers;

import com.alibaba.fastjson2.JSONObject;
import com.github.shyiko.mysql.binlog.BinaryLogClient;
import com.github.shyiko.mysql.binlog.event.Event;
import com.github.shyiko.mysql.binlog.event.UpdateRowsEventData;
import com.github.shyiko.mysql.binlog.event.deserialization.EventDeserializer;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.async.RedisAsyncCommands;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.logging.Level;
import java.util.logging.Logger;

/**
 * The job "follow", by mysql-binlog-connector-java, which Debezium and Maxwell are built on. Text
 * is left undecoded, and a thousand keys share a DEL that nothing waits for.
 */
final class BinlogFollower implements Peer {
  private final Setup setup;
  private final RedisClient client;
  private final RedisAsyncCommands<String, String> redis;
  private final List<String> keys = new ArrayList<>();
  private CompletableFuture<Long> lastDelete;
  private long rowsLeft;

  BinlogFollower(Setup setup) {
    Logger.getLogger("").setLevel(Level.WARNING);
    this.setup = setup;
    client = setup.lettuce();
    redis = client.connect().async();
  }

  @Override
  public Figures run(JSONObject job) throws Exception {
    rowsLeft = job.getLongValue("rows");
    lastDelete = new CompletableFuture<>();
    var decoder = new EventDeserializer();
    decoder.setCompatibilityMode(EventDeserializer.CompatibilityMode.CHAR_AND_BINARY_AS_BYTE_ARRAY);
    var binlog = new BinaryLogClient(Setup.HOST, setup.mysql(), "root", "");
    binlog.setEventDeserializer(decoder);
    binlog.setBinlogFilename(job.getString("file"));
    binlog.setBinlogPosition(job.getLongValue("offset"));
    binlog.registerEventListener(this::delete);
    long began = System.nanoTime();
    binlog.connect(10_000);
    lastDelete.get(5, TimeUnit.MINUTES);
    var figures = new Figures(Figures.secondsSince(began), 0);
    binlog.disconnect();
    return figures;
  }

  private void delete(Event event) {
    if (event.getData() instanceof UpdateRowsEventData update) {
      for (var row : update.getRows()) {
        keys.add("product:" + row.getValue()[0]);
        if (--rowsLeft == 0 || keys.size() == 1000) {
          var deleted = redis.del(keys.toArray(String[]::new));
          keys.clear();
          if (rowsLeft == 0) {
            deleted.thenAccept(lastDelete::complete);
          }
        }
      }
    }
  }

  @Override
  public void close() {
    client.shutdown();
  }
}
