import java.nio.ByteBuffer;

public class Planted {
    static ByteBuffer kept;

    static ByteBuffer plant() {
        return ByteBuffer.allocateDirect(48 << 20);
    }

    public static void main(String[] arguments) {
        kept = plant();
    }
}
