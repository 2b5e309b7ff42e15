package peers;

import com.alicp.jetcache.Cache;
import com.alicp.jetcache.CacheBuilder;
import com.alicp.jetcache.SimpleCacheManager;
import com.alicp.jetcache.anno.CacheConsts;
import com.alicp.jetcache.anno.CacheType;
import com.alicp.jetcache.embedded.CaffeineCacheBuilder;
import com.alicp.jetcache.redis.lettuce.JetCacheCodec;
import com.alicp.jetcache.redis.lettuce.RedisLettuceCacheBuilder;
import com.alicp.jetcache.support.Fastjson2KeyConvertor;
import com.alicp.jetcache.support.Fastjson2ValueDecoder;
import com.alicp.jetcache.support.Fastjson2ValueEncoder;
import com.alicp.jetcache.template.CacheBuilderTemplate;
import com.alicp.jetcache.template.NotifyMonitorInstaller;
import com.alicp.jetcache.template.QuickConfig;
import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.util.Map;
import java.util.function.Function;

/**
 * JetCache over Caffeine and Lettuce, as its Spring starter puts them together, less the proxy and
 * the statistics. Concurrent misses share a load, and nodes tell each other of changes.
 */
final class JetCacheNode implements Caches.Node {
  private final RedisClient client;
  private final SimpleCacheManager manager = new SimpleCacheManager();
  private final Cache<Object, Product> cache;
  private final Function<Object, Product> loader;

  // JetCache's template takes an array of generic maps.
  @SuppressWarnings("unchecked")
  JetCacheNode(Setup setup, Products products) {
    client = setup.lettuce();
    loader = products::select;
    CacheBuilder local = CaffeineCacheBuilder.createCaffeineCacheBuilder();
    CacheBuilder remote =
        RedisLettuceCacheBuilder.createRedisLettuceCacheBuilder()
            .redisClient(client)
            .pubSubConnection(client.connectPubSub(new JetCacheCodec()))
            .keyConvertor(Fastjson2KeyConvertor.INSTANCE)
            .valueEncoder(new Fastjson2ValueEncoder(false))
            .valueDecoder(new Fastjson2ValueDecoder(false))
            .broadcastChannel("jetcache");
    String area = CacheConsts.DEFAULT_AREA;
    var template = new CacheBuilderTemplate(true, Map.of(area, local), Map.of(area, remote));
    template.getCacheMonitorInstallers().add(new NotifyMonitorInstaller(any -> remote));
    manager.setCacheBuilderTemplate(template);
    cache =
        manager.getOrCreateCache(
            QuickConfig.newBuilder("jetcache:")
                .cacheType(CacheType.BOTH)
                .expire(Duration.ofHours(1))
                .localLimit(setup.entries())
                .syncLocal(setup.nodes() > 1)
                .build());
  }

  @Override
  public Product get(Object key) {
    return cache.computeIfAbsent(key, loader);
  }

  @Override
  public void invalidate(Object key) {
    // It waits for Redis. False only means that a tier did not have the key.
    cache.remove(key);
  }

  @Override
  public void close() {
    manager.close();
    client.shutdown();
  }
}
