import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Types;
import java.util.Base64;
import java.util.Set;
import java.util.StringJoiner;

/**
 * Lets a Go test run statements over JDBC. Its arguments are a port and a URL.
 *
 * <p>A request is a line of cells: the statement and its parameters. The answer is a line with
 * "error", "count" or "rows" and then cells: a state and a message, a number, or the width and all
 * values. A cell is "n" for NULL, or "s" or "b" and base64.
 */
public final class Bridge {
  private static final Set<Integer> BINARY = Set.of(Types.BINARY, Types.VARBINARY, Types.BLOB);

  private Bridge() {}

  /** Serves until it is killed. */
  public static void main(String[] args) throws IOException {
    int port = Integer.parseInt(args[0]);
    try (ServerSocket server = new ServerSocket(port, 0, InetAddress.getLoopbackAddress())) {
      while (true) {
        Socket client = server.accept();
        new Thread(() -> serve(client, args[1])).start();
      }
    }
  }

  private static void serve(Socket client, String url) {
    try (client; Connection db = DriverManager.getConnection(url)) {
      BufferedReader in =
          new BufferedReader(
              new InputStreamReader(client.getInputStream(), StandardCharsets.UTF_8));
      PrintWriter out = new PrintWriter(client.getOutputStream(), true, StandardCharsets.UTF_8);
      for (String line = in.readLine(); line != null; line = in.readLine()) {
        out.println(answer(db, line.split(" ")));
      }
    } catch (IOException | SQLException e) {
      System.err.println(e);
    }
  }

  private static String answer(Connection db, String[] cells) {
    try (PreparedStatement statement = db.prepareStatement((String) value(cells[0]))) {
      for (int i = 1; i < cells.length; i++) {
        statement.setObject(i, value(cells[i]));
      }
      if (!statement.execute()) {
        return "count " + cell(statement.getUpdateCount());
      }
      ResultSet rows = statement.getResultSet();
      int width = rows.getMetaData().getColumnCount();
      StringJoiner answer = new StringJoiner(" ").add("rows").add(cell(width));
      while (rows.next()) {
        for (int i = 1; i <= width; i++) {
          boolean binary = BINARY.contains(rows.getMetaData().getColumnType(i));
          answer.add(cell(binary ? rows.getBytes(i) : rows.getString(i)));
        }
      }
      return answer.toString();
    } catch (SQLException e) {
      return "error " + cell(e.getSQLState()) + " " + cell(e.getMessage());
    }
  }

  private static Object value(String cell) {
    byte[] bytes = Base64.getDecoder().decode(cell.substring(1));
    return switch (cell.charAt(0)) {
      case 's' -> new String(bytes, StandardCharsets.UTF_8);
      case 'b' -> bytes;
      default -> null;
    };
  }

  private static String cell(Object value) {
    if (value instanceof byte[] bytes) {
      return "b" + Base64.getEncoder().encodeToString(bytes);
    } else if (value == null) {
      return "n";
    }
    return "s" + cell(value.toString().getBytes(StandardCharsets.UTF_8)).substring(1);
  }
}
