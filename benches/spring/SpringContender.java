import com.zaxxer.hikari.HikariConfig;
import com.zaxxer.hikari.HikariDataSource;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.sql.SQLException;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.stream.IntStream;
import org.apache.hc.client5.http.classic.methods.HttpPost;
import org.apache.hc.client5.http.impl.classic.BasicHttpClientResponseHandler;
import org.apache.hc.client5.http.impl.classic.CloseableHttpClient;
import org.apache.hc.client5.http.impl.classic.HttpClients;
import org.apache.hc.client5.http.impl.io.PoolingHttpClientConnectionManager;
import org.apache.hc.core5.http.ContentType;
import org.apache.hc.core5.http.io.entity.ByteArrayEntity;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.support.TopicPartitionOffset;

/**
 * Spring Kafka posting each event: {@code SpringContender BROKERS [JDBC_URL [batch]]}. With a database it has an inbox,
 * which gets one transaction for each event, or with {@code batch} for each poll.
 *
 * <p>One JVM serves many trials, so that its code stays compiled. The line {@code GROUP TOPIC PARTITIONS URL} starts a
 * trial and the next line stops it. Each is answered with a line.
 */
final class SpringContender implements MessageListener<byte[], byte[]> {
  private final CountDownLatch everyThreadIsUp = new CountDownLatch(1);
  private final URI receiver;
  private final CloseableHttpClient http;
  private final HikariDataSource database;
  private final String insert;
  private final String insertAll;

  private SpringContender(URI receiver, CloseableHttpClient http, HikariDataSource database, String inbox) {
    this.receiver = receiver;
    this.http = http;
    this.database = database;
    this.insert = "insert into " + inbox + " (event_id) values (?) on conflict do nothing";
    this.insertAll = "insert into " + inbox + " (event_id) select unnest(?) on conflict do nothing returning event_id";
  }

  public static void main(String[] arguments) throws IOException, SQLException {
    var orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (var order = orders.readLine(); order != null; order = orders.readLine()) {
      var words = order.split(" ");
      var group = words[0];
      var partitions = Integer.parseInt(words[2]);
      try (var http = httpPool(partitions);
          var database = arguments.length > 1 ? databasePool(arguments[1], partitions) : null) {
        execute(database, "create table if not exists " + group
            + " (event_id uuid primary key, handled_at timestamptz not null default now())");
        var listener = new SpringContender(URI.create(words[3]), http, database, group);
        BatchMessageListener<byte[], byte[]> batchListener = listener::onPoll;
        var container =
            container(arguments[0], group, words[1], partitions, arguments.length > 2 ? batchListener : listener);
        container.start();
        listener.everyThreadIsUp.countDown();
        System.out.println("started");
        orders.readLine();
        container.stop();
        execute(database, "drop table " + group);
      }
      System.out.println("stopped");
    }
  }

  /** Partitions are assigned, not subscribed to, so that no rebalance falls into the measured time. */
  private static ConcurrentMessageListenerContainer<byte[], byte[]> container(
      String brokers, String group, String topic, int partitions, Object listener) {
    var assigned = IntStream.range(0, partitions).mapToObj(number -> new TopicPartitionOffset(topic, number));
    var properties = new ContainerProperties(assigned.toArray(TopicPartitionOffset[]::new));
    properties.setMessageListener(listener);
    properties.setStopImmediate(true);
    Map<String, Object> settings =
        Map.of("bootstrap.servers", brokers, "group.id", group, "auto.offset.reset", "earliest");
    var consumers = new DefaultKafkaConsumerFactory<byte[], byte[]>(
        settings, ByteArrayDeserializer::new, ByteArrayDeserializer::new);
    var container = new ConcurrentMessageListenerContainer<byte[], byte[]>(consumers, properties);
    container.setConcurrency(partitions);
    return container;
  }

  /** The minimal client has no redirects, cookies or retries to pay for. */
  private static CloseableHttpClient httpPool(int size) {
    var pool = new PoolingHttpClientConnectionManager();
    pool.setMaxTotal(size);
    pool.setDefaultMaxPerRoute(size);
    return HttpClients.createMinimal(pool);
  }

  private static HikariDataSource databasePool(String url, int size) {
    var config = new HikariConfig();
    config.setJdbcUrl(url);
    config.setMaximumPoolSize(size);
    config.setAutoCommit(false);
    return new HikariDataSource(config);
  }

  private static void execute(HikariDataSource database, String sql) throws SQLException {
    if (database == null) {
      return;
    }
    try (var connection = database.getConnection();
        var statement = connection.createStatement()) {
      statement.execute(sql);
      connection.commit();
    }
  }

  @Override
  public void onMessage(ConsumerRecord<byte[], byte[]> event) {
    var id = idOf(event);
    try {
      everyThreadIsUp.await();
      if (database == null) {
        post(id, event.value());
      } else {
        postUnlessInInbox(id, event.value());
      }
    } catch (IOException | SQLException | InterruptedException failure) {
      throw new IllegalStateException(failure);
    }
  }

  /** A crash repeats every call that the poll has made so far. */
  private void onPoll(List<ConsumerRecord<byte[], byte[]>> events) {
    var ids = events.stream().map(event -> UUID.fromString(idOf(event))).toArray(UUID[]::new);
    try (var connection = database.getConnection();
        var statement = connection.prepareStatement(insertAll)) {
      everyThreadIsUp.await();
      statement.setArray(1, connection.createArrayOf("uuid", ids));
      var unseen = new HashSet<UUID>();
      try (var inserted = statement.executeQuery()) {
        while (inserted.next()) {
          unseen.add(inserted.getObject(1, UUID.class));
        }
      }
      for (var place = 0; place < ids.length; place++) {
        if (unseen.remove(ids[place])) {
          post(idOf(events.get(place)), events.get(place).value());
        }
      }
      connection.commit();
    } catch (IOException | SQLException | InterruptedException failure) {
      throw new IllegalStateException(failure);
    }
  }

  private static String idOf(ConsumerRecord<byte[], byte[]> event) {
    return new String(event.headers().lastHeader("id").value(), StandardCharsets.US_ASCII);
  }

  /** The row is committed after the call, so a crash between the two repeats the call and loses nothing. */
  private void postUnlessInInbox(String id, byte[] payload) throws IOException, SQLException {
    try (var connection = database.getConnection();
        var statement = connection.prepareStatement(insert)) {
      statement.setObject(1, UUID.fromString(id));
      if (statement.executeUpdate() > 0) {
        post(id, payload);
      }
      connection.commit();
    }
  }

  private void post(String id, byte[] payload) throws IOException {
    var request = new HttpPost(receiver);
    request.setHeader("Idempotency-Key", id);
    request.setEntity(new ByteArrayEntity(payload, ContentType.APPLICATION_JSON));
    http.execute(request, new BasicHttpClientResponseHandler());
  }
}
