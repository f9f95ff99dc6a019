import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.PrintStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Properties;

/** Prints the row changes that Debezium's embedded engine delivers; see the package's doc.go. */
public final class Client {
  private static final Map<String, String> OPS =
      Map.of("c", "insert", "u", "update", "d", "delete", "r", "read");
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);

  private Client() {}

  /** Runs until an error or a signal. Each argument is one setting, as KEY=VALUE. */
  public static void main(String[] args) {
    Properties settings = new Properties();
    for (String arg : args) {
      String[] setting = arg.split("=", 2);
      settings.setProperty(setting[0], setting[1]);
    }
    DebeziumEngine<ChangeEvent<String, String>> engine =
        DebeziumEngine.create(Json.class)
            .using(settings)
            .notifying(Client::report)
            .using(Client::exit)
            .build();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> close(engine)));
    engine.run();
  }

  private static void report(ChangeEvent<String, String> event) {
    if (Boolean.getBoolean("whole")) {
      OUT.println(event.key() + "\t" + event.value());
      return;
    }
    JsonNode value;
    try {
      value = JSON.readTree(event.value());
    } catch (JsonProcessingException e) {
      throw new UncheckedIOException(e);
    }
    ObjectNode change = JSON.createObjectNode();
    change.put("op", OPS.get(value.path("op").asText()));
    change.put("table", value.at("/source/db").asText() + "." + value.at("/source/table").asText());
    change.set("before", value.get("before"));
    change.set("after", value.get("after"));
    OUT.println(change);
  }

  /** Stops the engine, which then saves its offsets. */
  private static void close(DebeziumEngine<?> engine) {
    try {
      engine.close();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static void exit(boolean success, String message, Throwable error) {
    System.err.println("the engine stopped: " + message);
    for (Throwable cause = error; cause != null; cause = cause.getCause()) {
      System.err.println("because of " + cause);
    }
    // System.exit would wait for the shutdown hook, which waits for this method.
    Runtime.getRuntime().halt(success ? 0 : 1);
  }
}
