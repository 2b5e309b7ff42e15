package interop;

import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.function.Supplier;
import java.util.stream.Collectors;

/** Runs one client, and prints what it gets. See interop/README.md. */
public final class Transcript {
  private static final PrintStream OUT =
      new PrintStream(new FileOutputStream(FileDescriptor.out), true, StandardCharsets.UTF_8);

  private Transcript() {}

  /** Takes the client's name, the server's port and its token. */
  public static void main(String[] args) throws IOException {
    int port = Integer.parseInt(args[1]);
    switch (args[0]) {
      case "lettuce" -> LettuceSteps.run(port, args[2]);
      case "jedis" -> JedisSteps.run(port, args[2]);
      default -> throw new IllegalArgumentException("the client must be lettuce or jedis");
    }
  }

  static void step(String name, Supplier<?> call) {
    try {
      OUT.println(name + ": " + spell(call.get()));
    } catch (RuntimeException error) {
      OUT.print(name + ": error");
      for (Throwable cause = error; cause != null; cause = cause.getCause()) {
        OUT.print(" " + cause.getMessage());
      }
      OUT.println();
    }
  }

  static void awaitUpdate() throws IOException {
    OUT.println("waiting: for the update");
    System.in.read();
  }

  private static String spell(Object reply) {
    if (reply instanceof Map<?, ?> hash) {
      return spell(new TreeMap<>(hash).entrySet());
    }
    if (reply instanceof Collection<?> replies) {
      return replies.stream().map(Transcript::spell).collect(Collectors.joining(" | "));
    }
    if (reply instanceof byte[] bytes) {
      return new String(bytes, StandardCharsets.UTF_8);
    }
    return Objects.toString(reply, "nil");
  }
}
