package peers;

import com.alibaba.fastjson2.JSONObject;
import java.util.Arrays;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Function;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

/** The job "lock": each client has one thread, and the default lease with its watchdog. */
final class RedissonLocks implements Peer {
  private final RedissonClient[] clients;
  private final Function<RedissonClient, RLock> lockOf;

  // Only the lock keeps these from losing an update.
  private volatile long counter;
  private volatile long handOffs;
  private volatile int holder;

  RedissonLocks(Setup setup, Function<RedissonClient, RLock> lockOf) {
    this.lockOf = lockOf;
    clients = new RedissonClient[setup.nodes()];
    Arrays.setAll(clients, index -> setup.redisson());
  }

  @Override
  public Figures run(JSONObject job) {
    counter = 0;
    handOffs = 0;
    long holds = job.getLongValue("holds");
    int contenders = job.getIntValue("clients");
    var additions = new LongAdder();
    Tasks.Step contend =
        client -> {
          RLock lock = lockOf.apply(clients[client]);
          while (add(lock, client, holds)) {
            additions.increment();
          }
        };
    double seconds = Tasks.onThreads(contenders, contenders, contend);
    if (additions.sum() != counter) {
      throw new IllegalStateException("two clients held the lock at once");
    }
    return new Figures(seconds, handOffs);
  }

  private boolean add(RLock lock, int client, long limit) {
    lock.lock();
    try {
      long seen = counter;
      if (seen >= limit) {
        return false;
      }
      handOffs += holder == client ? 0 : 1;
      holder = client;
      Thread.yield();
      counter = seen + 1;
      return true;
    } finally {
      lock.unlock();
    }
  }

  @Override
  public void close() {
    Arrays.stream(clients).forEach(RedissonClient::shutdown);
  }
}
