import com.fasterxml.jackson.databind.JsonNode;
import java.io.*;
import java.net.Socket;
import java.util.Arrays;
import org.apache.pulsar.common.api.proto.*;

/**
 * Does what Apache's own clients refuse to: it declares any `protocol` version, and acknowledges cumulatively on a Shared
 * subscription. It makes no lookup, so the broker at `host` must own the topic.
 */
class BareConsumer {
    private final DataInputStream in;
    private final DataOutputStream out;

    BareConsumer(String name, JsonNode r) throws IOException {
        Socket socket = new Socket(r.get("host").asText(), 6650);
        in = new DataInputStream(socket.getInputStream());
        out = new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
        BaseCommand connect = command(BaseCommand.Type.CONNECT);
        connect.setConnect().setClientVersion("bare-0.1").setProtocolVersion(r.get("protocol").asInt());
        write(connect);
        Agent.loop(() -> {
            answer(read(), name, r);
            return true;
        });
    }

    private void answer(BaseCommand heard, String name, JsonNode r) throws IOException {
        BaseCommand reply;
        switch (heard.getType()) {
            case CONNECTED -> (reply = command(BaseCommand.Type.SUBSCRIBE)).setSubscribe().setConsumerId(0).setRequestId(0)
                .setTopic("persistent://public/default/" + r.get("topic").asText()).setSubscription(r.get("subscription").asText())
                .setSubType(CommandSubscribe.SubType.valueOf(r.get("type").asText())).setConsumerName(name);
            case SUCCESS -> (reply = command(BaseCommand.Type.FLOW)).setFlow().setConsumerId(0).setMessagePermits(10_000);
            case MESSAGE -> (reply = command(BaseCommand.Type.ACK)).setAck().setConsumerId(0).setAckType(CommandAck.AckType.Cumulative)
                .addMessageId().copyFrom(heard.getMessage().getMessageId());
            case PING -> (reply = command(BaseCommand.Type.PONG)).setPong();
            default -> { return; }
        }
        write(reply);
    }

    private static BaseCommand command(BaseCommand.Type type) {
        return new BaseCommand().setType(type);
    }

    private BaseCommand read() throws IOException {
        int frameSize = in.readInt(), commandSize = in.readInt();
        BaseCommand command = new BaseCommand();
        command.parseFrom(Arrays.copyOf(in.readNBytes(frameSize - 4), commandSize));
        return command;
    }

    private void write(BaseCommand command) throws IOException {
        byte[] bytes = command.toByteArray();
        out.writeInt(bytes.length + 4);
        out.writeInt(bytes.length);
        out.write(bytes);
        out.flush();
    }
}
