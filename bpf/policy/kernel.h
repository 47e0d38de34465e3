// The few kernel types and constants that the tracker uses. Field offsets are fixed up at load time (CO-RE).
#pragma once

#include <linux/bpf.h>
#include <linux/io_uring.h>
#include <linux/version.h>
#include <stdbool.h>
// These need the types above.
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define FIELD_BY_NAME __attribute__((preserve_access_index))

struct list_head {
  struct list_head* next;
} FIELD_BY_NAME;
typedef struct {
  int counter;
} FIELD_BY_NAME atomic_t;
struct hlist_node {
  struct hlist_node* next;
} FIELD_BY_NAME;
struct hlist_head {
  struct hlist_node* first;
} FIELD_BY_NAME;
typedef struct {
  __s64 counter;
} FIELD_BY_NAME atomic64_t;
typedef struct {
  atomic64_t refcnt;
} FIELD_BY_NAME file_ref_t;
typedef struct {
  __u32 val;
} FIELD_BY_NAME kuid_t;
typedef struct {
  unsigned long sig[1];
} FIELD_BY_NAME sigset_t;
typedef struct {
  struct net* net;
} FIELD_BY_NAME possible_net_t;

struct pt_regs {
  unsigned long di, si, dx, r10, r8, r9, bx, cx, orig_ax, ip, sp;
} FIELD_BY_NAME;
struct thread_info {
  __u32 status;
} FIELD_BY_NAME;
struct upid {
  int nr;
  struct pid_namespace* ns;
} FIELD_BY_NAME;
struct pid {
  unsigned level;
  struct hlist_head tasks[1];
  struct upid numbers[1];
} FIELD_BY_NAME;
struct cred {
  kuid_t uid, euid;
} FIELD_BY_NAME;
struct sigpending {
  sigset_t signal;
} FIELD_BY_NAME;
struct sigaction {
  void* sa_handler;
} FIELD_BY_NAME;
struct k_sigaction {
  struct sigaction sa;
} FIELD_BY_NAME;
struct sighand_struct {
  struct k_sigaction action[64];
} FIELD_BY_NAME;
struct signal_struct {
  atomic_t live;
  struct sigpending shared_pending;
} FIELD_BY_NAME;
struct nsproxy {
  struct ipc_namespace* ipc_ns;
  struct mnt_namespace* mnt_ns;
  struct net* net_ns;
} FIELD_BY_NAME;
struct seccomp {
  int mode;
} FIELD_BY_NAME;
struct task_struct {
  struct thread_info thread_info;
  unsigned __state, flags, ptrace;
  unsigned short migration_disabled;
  int pid, tgid;
  struct mm_struct* mm;
  struct task_struct *group_leader, *real_parent, *parent;
  struct list_head children;
  struct pid* thread_pid;
  struct hlist_node pid_links[1];
  struct completion* vfork_done;
  const struct cred* cred;
  char comm[16];
  struct seccomp seccomp;
  struct fs_struct* fs;
  struct files_struct* files;
  struct nsproxy* nsproxy;
  struct signal_struct* signal;
  struct sighand_struct* sighand;

  struct sigpending pending;
} FIELD_BY_NAME;

struct qstr {
  __u64 hash_len;
  const char* name;
} FIELD_BY_NAME;
struct dentry {
  struct dentry* d_parent;
  struct qstr d_name;
  struct inode* d_inode;
} FIELD_BY_NAME;
struct super_block {
  __u32 s_dev;
  unsigned long s_magic;
  struct dentry* s_root;
  struct mount* s_mounts;
} FIELD_BY_NAME;
struct vfsmount {
  struct dentry* mnt_root;
  struct super_block* mnt_sb;
} FIELD_BY_NAME;
struct mnt_namespace {
  __u64 event;
  struct mount* root;
} FIELD_BY_NAME;
struct mount {
  struct mount *mnt_parent, *mnt_next_for_sb;
  struct dentry* mnt_mountpoint;
  struct vfsmount mnt;
  struct list_head mnt_mounts, mnt_child;
  const char* mnt_devname;
  struct mnt_namespace* mnt_ns;
  __u64 mnt_id_unique;
  struct fsnotify_mark_connector* mnt_fsnotify_marks;
} FIELD_BY_NAME;
// As they were before Linux 6.18.
struct super_block___listed {
  struct list_head s_mounts;
} FIELD_BY_NAME;
struct mount___listed {
  struct list_head mnt_instance;
} FIELD_BY_NAME;
struct mnt_namespace___numbered {
  __u64 seq;
} FIELD_BY_NAME;
struct path {
  struct vfsmount* mnt;
  struct dentry* dentry;
} FIELD_BY_NAME;
struct fs_struct {
  struct path root, pwd;
} FIELD_BY_NAME;
struct file_lock_context {
  struct list_head flc_flock, flc_posix, flc_lease;
} FIELD_BY_NAME;
struct address_space {
  struct inode* host;
  atomic_t i_mmap_writable;
} FIELD_BY_NAME;
struct inode {
  struct address_space* i_mapping;
  unsigned short i_mode;
  unsigned long i_ino;
  unsigned i_nlink;
  long long i_size;
  __u32 i_rdev, i_generation;
  atomic_t i_count;
  struct super_block* i_sb;
  struct file_lock_context* i_flctx;
  struct pipe_inode_info* i_pipe;
  __u32 i_fsnotify_mask;
  struct fsnotify_mark_connector* i_fsnotify_marks;
} FIELD_BY_NAME;
struct proc_inode {
  struct pid* pid;
  struct inode vfs_inode;
} FIELD_BY_NAME;
struct fsnotify_group {
  struct list_head marks_list;
} FIELD_BY_NAME;
struct fsnotify_mark {
  struct list_head g_list;
  struct fsnotify_mark_connector* connector;
} FIELD_BY_NAME;
struct fsnotify_mark_connector {
  unsigned char type;                            // the low byte, where it is wider
  struct fsnotify_mark_connector* destroy_next;  // in a union with the marked object, whose type has changed
} FIELD_BY_NAME;
struct file {
  unsigned f_mode, f_flags;
  long long f_pos;
  void* private_data;
  struct inode* f_inode;
  struct path f_path;
  file_ref_t f_ref;
} FIELD_BY_NAME;
// As it was before Linux 6.13.
struct file___counted {
  atomic64_t f_count;
} FIELD_BY_NAME;
struct fdtable {
  unsigned max_fds;
  struct file** fd;
  unsigned long *open_fds, *close_on_exec;
} FIELD_BY_NAME;
struct files_struct {
  struct fdtable* fdt;
} FIELD_BY_NAME;
struct linux_binprm {
  struct file* file;
} FIELD_BY_NAME;
struct pipe_inode_info {
  unsigned readers, writers;
} FIELD_BY_NAME;
struct mm_struct {
  unsigned long start_stack;
  int map_count;
} FIELD_BY_NAME;
struct vm_area_struct {
  unsigned long vm_start, vm_flags;
  struct file* vm_file;
} FIELD_BY_NAME;

struct tty_driver {
  int major;
} FIELD_BY_NAME;
struct tty_struct {
  struct tty_driver* driver;
  struct tty_struct* link;
} FIELD_BY_NAME;
struct tty_file_private {
  struct tty_struct* tty;
} FIELD_BY_NAME;

struct in6_addr {
  union {
    __u32 u6_addr32[4];
  } in6_u;
} FIELD_BY_NAME;
struct sock_common {
  __u32 skc_daddr, skc_rcv_saddr;
  __u16 skc_dport, skc_num;
  unsigned short skc_family;
  unsigned char skc_state;
  possible_net_t skc_net;
  struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
  struct hlist_node skc_node;
  struct proto* skc_prot;
} FIELD_BY_NAME;
struct sock {
  struct sock_common __sk_common;
  struct socket* sk_socket;
  __u16 sk_protocol, sk_type;
  __u8 sk_shutdown;
} FIELD_BY_NAME;
struct socket {
  struct file* file;
  struct sock* sk;
} FIELD_BY_NAME;
struct unix_sock {
  struct sock* peer;
  struct unix_address* addr;
} FIELD_BY_NAME;
struct sockaddr_un {
  unsigned short sun_family;
} FIELD_BY_NAME;
struct unix_address {
  int len;
  struct sockaddr_un name[0];
} FIELD_BY_NAME;
struct packet_sock {
  int ifindex;
  __u16 num;
} FIELD_BY_NAME;
struct udp_hslot {
  struct hlist_head head;
} FIELD_BY_NAME;
struct udp_table {
  struct udp_hslot* hash;
  unsigned mask;
} FIELD_BY_NAME;
struct netns_ipv4 {
  struct udp_table* udp_table;
} FIELD_BY_NAME;
struct netns_packet {
  struct hlist_head sklist;
} FIELD_BY_NAME;
struct net {
  __u32 hash_mix;
  struct netns_packet packet;
  struct netns_ipv4 ipv4;
} FIELD_BY_NAME;
// Before Linux 6.2 all network namespaces had one table.
struct proto {
  union {
    struct udp_table* udp_table;
    struct raw_hashinfo* raw_hash;
  } h;
} FIELD_BY_NAME;
enum { RAW_LISTS = 256 };
struct raw_hashinfo {
  struct hlist_head ht[RAW_LISTS];
} FIELD_BY_NAME;

struct fuse_in_header {
  __u32 opcode;
  __u64 unique;
} FIELD_BY_NAME;
struct fuse_mount {
  struct super_block* sb;
  struct list_head fc_entry;
} FIELD_BY_NAME;
struct fuse_conn {
  __u32 dev;
  struct list_head mounts;
} FIELD_BY_NAME;
struct fuse_chan {
  struct fuse_conn* conn;
} FIELD_BY_NAME;
struct fuse_req {
  unsigned long flags;
  struct {
    struct fuse_in_header h;
  } in;
  struct fuse_chan* chan;
} FIELD_BY_NAME;

struct io_uring {
  __u32 tail;
} FIELD_BY_NAME;
struct io_rings {
  struct io_uring sq;
} FIELD_BY_NAME;
struct io_ring_ctx {
  unsigned flags, cached_sq_head, sq_entries;
  struct io_rings* rings;
  __u32* sq_array;
  struct io_uring_sqe* sq_sqes;
  struct io_ev_fd* io_ev_fd;
  struct mm_struct* mm_account;
} FIELD_BY_NAME;
struct io_kiocb {
  struct file* file;
} FIELD_BY_NAME;

enum {
  S_IFMT = 0170000,
  S_IFSOCK = 0140000,
  S_IFREG = 0100000,
  S_IFDIR = 040000,
  S_IFCHR = 020000,
  S_IFIFO = 010000,
  FMODE_READ = 1,
  FMODE_WRITE = 2,
  FMODE_PATH = 1 << 14,
  FMODE_CREATED = 1 << 20,
  VM_SHARED = 8,
  MAP_SHARED = 1,
  MAP_ANONYMOUS = 0x20,
  PF_EXITING = 4,
  PF_IO_WORKER = 0x10,
  PF_KTHREAD = 0x200000,
  TS_COMPAT = 2,
  FR_BACKGROUND = 1 << 2,
  AF_UNIX = 1,
  AF_INET = 2,
  AF_INET6 = 10,
  SOCK_STREAM = 1,
  SOCK_DGRAM = 2,
  SOCK_RAW = 3,
  FSNOTIFY_ON_INODE = 0,
  FSNOTIFY_ON_MOUNT = 1,
  TCP_CLOSE = 7,
  PROTOCOL_ICMP = 1,
  PROTOCOL_TCP = 6,
  PROTOCOL_UDP = 17,
  PROTOCOL_ICMPV6 = 58,
  SIGKILL = 9,
  SIGCHLD = 17,
  SIGSTOP = 19,
  SIGURG = 23,
  SIGWINCH = 28,
  MEM_MAJOR = 1,
  TTYAUX_MAJOR = 5,
  PTY_MASTER_MAJOR = 128,
  PTY_SLAVE_MAJOR = 136,
  MINOR_BITS = 20,
  MQUEUE_MAGIC = 0x19800202,
};
#define AIO_RING_MAGIC 0xa10a10a1U
