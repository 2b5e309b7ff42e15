package peers;

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import io.lettuce.core.RedisClient;
import io.lettuce.core.api.async.RedisAsyncCommands;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.codec.RedisCodec;
import io.lettuce.core.codec.StringCodec;
import java.util.concurrent.CompletionStage;

/** The job "read", as an asynchronous GET on one shared connection, decoded by fastjson2. */
final class LettuceReads implements Peer {
  private final RedisClient client;
  private final RedisAsyncCommands<String, byte[]> redis;

  LettuceReads(Setup setup) {
    client = setup.lettuce();
    redis = client.connect(RedisCodec.of(StringCodec.ASCII, ByteArrayCodec.INSTANCE)).async();
  }

  @Override
  public Figures run(JSONObject job) throws Exception {
    long[] ids = Tasks.keys(job);
    int tasks = job.getIntValue("tasks");
    return new Figures(Tasks.chained(tasks, ids.length, index -> get(ids[index])), 0);
  }

  private CompletionStage<Product> get(long id) {
    return redis
        .get("product:" + id)
        .thenApply(json -> Product.require(JSON.parseObject(json, Product.class), id));
  }

  @Override
  public void close() {
    client.shutdown();
  }
}
