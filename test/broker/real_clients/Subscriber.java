// See test_real_clients.py.
import java.io.FileInputStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.eclipse.paho.client.mqttv3.MqttClient;
import org.eclipse.paho.client.mqttv3.MqttConnectOptions;
import org.eclipse.paho.client.mqttv3.persist.MemoryPersistence;

public class Subscriber {
    public static void main(String[] arguments) throws Exception {
        var store = KeyStore.getInstance(KeyStore.getDefaultType());
        store.load(null, null);
        var certificates = CertificateFactory.getInstance("X.509");
        store.setCertificateEntry("broker", certificates.generateCertificate(new FileInputStream(arguments[1])));
        var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(store);
        var tls = SSLContext.getInstance("TLS");
        tls.init(null, trust.getTrustManagers(), null);

        var options = new MqttConnectOptions();
        options.setSocketFactory(tls.getSocketFactory());
        var client = new MqttClient("ssl://127.0.0.1:" + arguments[0], "java", new MemoryPersistence());
        client.connect(options);
        client.subscribe("m/#", 1, (topic, message) -> System.out.println(message.getPayload().length));
        System.out.println("ready");
    }
}
