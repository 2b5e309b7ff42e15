package peers;

import com.alibaba.fastjson2.JSONObject;
import java.util.Collection;
import java.util.Map;
import org.redisson.api.RMap;
import org.redisson.api.RedissonClient;
import org.redisson.api.map.MapWriter;
import org.redisson.api.map.WriteMode;
import org.redisson.api.options.MapOptions;
import org.redisson.client.codec.LongCodec;

/** The job "increment", on a map that is written behind with Forebay's delay and batch size. */
final class RedissonWrites implements Peer, MapWriter<Long, Long> {
  private final Products products;
  private final RedissonClient client;
  private final RMap<Long, Long> stocks;

  RedissonWrites(Setup setup) {
    products = new Products(setup);
    client = setup.redisson();
    stocks =
        client.getMap(
            MapOptions.<Long, Long>name("stocks")
                .codec(LongCodec.INSTANCE)
                .writer(this)
                .writeMode(WriteMode.WRITE_BEHIND)
                .writeBehindDelay(100)
                .writeBehindBatchSize(4096));
  }

  @Override
  public Figures run(JSONObject job) throws Exception {
    long[] ids = Tasks.keys(job);
    int tasks = job.getIntValue("tasks");
    return new Figures(Tasks.chained(tasks, ids.length, i -> stocks.addAndGetAsync(ids[i], 1L)), 0);
  }

  @Override
  public void write(Map<Long, Long> batch) {
    products.setStocks(batch);
  }

  @Override
  public void delete(Collection<Long> ids) {
    throw new UnsupportedOperationException("the job deletes nothing");
  }

  @Override
  public void close() {
    client.shutdown();
    products.close();
  }
}
