package peers;

import java.time.Duration;
import java.util.List;
import org.redisson.api.RLocalCachedMap;
import org.redisson.api.RedissonClient;
import org.redisson.api.map.MapLoader;
import org.redisson.api.options.LocalCachedMapOptions;

/** Redisson's local cached map over Caffeine. Memory is keyed by the object, which is faster. */
final class RedissonNode implements Caches.Node {
  private final RedissonClient client;
  private final RLocalCachedMap<Object, Product> map;

  RedissonNode(Setup setup, Products products) {
    client = setup.redisson();
    var loader =
        new MapLoader<Object, Product>() {
          @Override
          public Product load(Object key) {
            return products.select(key);
          }

          @Override
          public Iterable<Object> loadAllKeys() {
            return List.of();
          }
        };
    map =
        client.getLocalCachedMap(
            LocalCachedMapOptions.<Object, Product>name("redisson")
                .cacheProvider(LocalCachedMapOptions.CacheProvider.CAFFEINE)
                .cacheSize(setup.entries())
                .timeToLive(Duration.ofHours(1))
                .useObjectAsCacheKey(true)
                .loader(loader));
  }

  @Override
  public Product get(Object key) {
    return map.get(key);
  }

  @Override
  public void invalidate(Object key) {
    map.fastRemove(key);
  }

  @Override
  public void close() {
    client.shutdown();
  }
}
