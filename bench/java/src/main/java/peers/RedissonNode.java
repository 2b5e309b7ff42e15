package peers;

import java.time.Duration;
import java.util.List;
import org.redisson.api.RLocalCachedMap;
import org.redisson.api.RedissonClient;
import org.redisson.api.map.MapLoader;
import org.redisson.api.options.LocalCachedMapOptions;

/** Redisson's local cached map. */
final class RedissonNode implements Caches.Node {
  private final RedissonClient client;
  private final RLocalCachedMap<Object, Product> map;

  /** Its fastest form: no eviction, and no encoding or hashing of a key that is in memory. */
  static RedissonNode unbounded(Setup setup, Products products) {
    var options = LocalCachedMapOptions.<Object, Product>name("redisson");
    return new RedissonNode(setup, products, options.useObjectAsCacheKey(true));
  }

  static RedissonNode bounded(Setup setup, Products products) {
    var options = LocalCachedMapOptions.<Object, Product>name("redisson");
    options.cacheProvider(LocalCachedMapOptions.CacheProvider.CAFFEINE).cacheSize(setup.entries());
    return new RedissonNode(setup, products, options);
  }

  private RedissonNode(
      Setup setup, Products products, LocalCachedMapOptions<Object, Product> options) {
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
    map = client.getLocalCachedMap(options.timeToLive(Duration.ofHours(1)).loader(loader));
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
