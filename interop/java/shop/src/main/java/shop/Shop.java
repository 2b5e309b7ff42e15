package shop;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cache.annotation.EnableCaching;

/** An application that caches in Redis, never evicts, and knows nothing of Forebay. */
@SpringBootApplication
@EnableCaching
public class Shop {
  /** Starts the application. */
  public static void main(String[] args) {
    SpringApplication.run(Shop.class, args);
  }
}
