/**
 * Ends the driver's JVM once the application has finished.
 *
 * A JVM waits for every thread that is not a daemon, and Spark 3.5 leaves such a timer behind
 * after a barrier stage. Janino compiles this file, so it keeps to the Java of Janino.
 */
public class ExitAgent extends Thread implements Thread.UncaughtExceptionHandler {
    private final Thread main = Thread.currentThread();
    private final boolean script;
    private volatile int code;

    ExitAgent(boolean script) {
        super("allot exit agent");
        this.script = script;
        setDaemon(true);
        main.setUncaughtExceptionHandler(this);
    }

    /** Takes "script" if the application is a process of its own, which the main thread waits for. */
    public static void premain(String kind) {
        new ExitAgent("script".equals(kind)).start();
    }

    public void uncaughtException(Thread thread, Throwable failure) {
        code = 1;
        thread.getThreadGroup().uncaughtException(thread, failure);
    }

    public void run() {
        try {
            for (Thread busy = main; busy != null; busy = script ? null : applicationThread()) {
                busy.join();
            }
            System.exit(code);
        } catch (InterruptedException e) {
            // The JVM then ends as it would without this agent.
        }
    }

    /** Returns a thread in which a Java or Scala application may still be at work, or null. */
    private static Thread applicationThread() {
        Object[] threads = Thread.getAllStackTraces().keySet().toArray();
        for (int i = 0; i < threads.length; i++) {
            Thread thread = (Thread) threads[i];
            String name = thread.getName();
            if (!thread.isDaemon() && !name.equals("DestroyJavaVM") && !name.startsWith("BarrierCoordinator")) {
                return thread;
            }
        }
        return null;
    }
}
