package shop;

import java.io.Serializable;
import java.time.Duration;
import java.util.List;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;

/** Reads that are cached in the usual ways. One that finds nothing has an empty body. */
@RestController
public class Users {
  /** A row of the table. */
  public record User(long id, String name, String email) implements Serializable {}

  private final JdbcClient database;
  private final RedisTemplate<Object, Object> redis;

  Users(JdbcClient database, RedisTemplate<Object, Object> redis) {
    this.database = database;
    this.redis = redis;
  }

  /** Cached as {@code users::42}. */
  @GetMapping("/users/{id}")
  @Cacheable("users")
  public User byId(@PathVariable long id) {
    return find("SELECT id, name, email FROM users WHERE id = ?", id);
  }

  /** Cached as {@code names::alice}. */
  @GetMapping("/names/{name}")
  @Cacheable("names")
  public User byName(@PathVariable String name) {
    return find("SELECT id, name, email FROM users WHERE name = ?", name);
  }

  /** Cached by hand as {@code rights:42}, a key that a default template writes as a Java object. */
  @GetMapping("/users/{id}/rights")
  public String rights(@PathVariable long id) {
    String key = "rights:" + id;
    if (redis.opsForValue().get(key) instanceof String cached) {
      return cached;
    }
    String sql = "SELECT name FROM rights JOIN user_roles USING (role_id) WHERE user_id = ?";
    List<String> names = database.sql(sql + " ORDER BY name").param(id).query(String.class).list();
    String rights = String.join(",", names);
    redis.opsForValue().set(key, rights, Duration.ofHours(1));
    return rights;
  }

  private User find(String sql, Object key) {
    return database.sql(sql).param(key).query(User.class).optional().orElse(null);
  }
}
