package shop;

import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RestController;

/** Data that lives only in Redis, under keys that look much like the cached ones. */
@RestController
public class Logins {
  private final StringRedisTemplate strings;
  private final RedisTemplate<Object, Object> objects;

  Logins(StringRedisTemplate strings, RedisTemplate<Object, Object> objects) {
    this.strings = strings;
    this.objects = objects;
  }

  /** Logs a user in, and tells how often that has happened. */
  @PostMapping("/users/{id}/logins")
  public Long logIn(@PathVariable long id) {
    strings.opsForSet().add("users::online", Long.toString(id));
    objects.opsForHash().put("rights:" + id + ":session", "active", true);
    return strings.opsForValue().increment("users::" + id + ":logins");
  }
}
