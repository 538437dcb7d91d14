# Which records each log source means, and where their fields are. `sources.rs` explains the keys.
# Channels and event ids are from Sigma's taxonomy, and the dotted names are those of Elastic's Beats.

Other:
  always: [ts]
  ours:
    ts: [timestamp, "@timestamp", ts, time, eventTime, TimeGenerated, CreationTime, published, created_at, date_time]

# Windows' event logs, and Sysmon on any system

EventLog:
  when: Channel is not null and EventID is not null
  always: [ts, host, Channel, EventID]
  prefixes: [EventData., winlog.event_data., winlog.user_data., Event.EventData.]
  lists: [Data]
  ours:
    ts: [TimeCreated, timestamp, "@timestamp", "Event.System.TimeCreated.#attributes.SystemTime", EventTime, UtcTime]
    host: [Computer, Hostname, ComputerName, winlog.computer_name, Event.System.Computer, host.name]
    Channel: [Channel, LogName, winlog.channel, Event.System.Channel]
    EventID: [EventID, EventCode, winlog.event_id, Event.System.EventID, "Event.System.EventID.#text"]
    user_name: [user.name]
    user_domain: [user.domain]
    direction: [network.direction]
    md5: [process.hash.md5, file.hash.md5]
    sha1: [process.hash.sha1, file.hash.sha1]
    sha256: [process.hash.sha256, file.hash.sha256]
    imphash: [process.pe.imphash, file.pe.imphash]
  paths:
    Computer: [Hostname, ComputerName, winlog.computer_name, Event.System.Computer]
    ComputerName: [Computer, Hostname, winlog.computer_name, Event.System.Computer]
    Provider_Name: [winlog.provider_name, "Event.System.Provider.#attributes.Name", SourceName]
    Level: [Event.System.Level]
    Keywords: [Event.System.Keywords]
    Data: ["Event.EventData.Data.#text", winlog.event_data.param3, Message]
    Image: [process.executable]
    SourceImage: [process.executable]
    CommandLine: [process.command_line]
    CurrentDirectory: [process.working_directory]
    ParentImage: [process.parent.executable]
    ParentCommandLine: [process.parent.command_line]
    ProcessName: [process.executable]
    NewProcessName: [process.executable]
    ParentProcessName: [process.parent.executable]
    OriginalFileName: [process.pe.original_file_name, file.pe.original_file_name]
    Company: [process.pe.company, file.pe.company]
    Description: [process.pe.description, file.pe.description]
    Product: [process.pe.product, file.pe.product]
    FileVersion: [process.pe.file_version, file.pe.file_version]
    ImageLoaded: [file.path]
    TargetFilename: [file.path]
    Device: [file.path]
    PipeName: [file.name]
    QueryName: [dns.question.name]
    Protocol: [network.transport]
    SourceIp: [source.ip]
    SourcePort: [source.port]
    SourceHostname: [source.domain]
    DestinationIp: [destination.ip]
    DestinationPort: [destination.port]
    DestinationHostname: [destination.domain]
    IpAddress: [source.ip]
    WorkstationName: [source.domain]
    ScriptBlockText: [powershell.file.script_block_text]
  otherwise:
    User: if(user_name is null, null, concat(user_domain, '\', user_name))
    Initiated: if(direction is null, null, string(direction == "egress"))
    Hashes: if(coalesce(sha1, md5, sha256, imphash) is null, null, concat("SHA1=", sha1, ",MD5=", md5, ",SHA256=", sha256, ",IMPHASH=", imphash))

Windows: { of: [windows//], extends: EventLog, when: 'not Channel ilike "Linux-*"' }

ProcessCreation:
  of: [windows/process_creation/]
  extends: EventLog
  when: EventID == "1" and Channel ilike "Microsoft-Windows-Sysmon/Operational" or EventID == "4688" and Channel ilike "Security"
  paths: { Image: [NewProcessName, winlog.event_data.NewProcessName, Event.EventData.NewProcessName],
           ParentImage: [ParentProcessName, winlog.event_data.ParentProcessName, Event.EventData.ParentProcessName] }
  complete: ['EventID == "1"', [Image, ParentImage, CommandLine]]

SysmonLog: { extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Sysmon/Operational"' }
PowershellLog: { extends: EventLog, when: 'Channel ilike ["Microsoft-Windows-PowerShell/Operational", "PowerShellCore/Operational"]' }
PowershellClassicLog: { extends: EventLog, when: 'Channel ilike "Windows PowerShell"' }
FileChange: { of: [windows/file_change/], extends: SysmonLog, when: 'EventID == "2"' }
NetworkConnection: { of: [windows/network_connection/], extends: SysmonLog, when: 'EventID == "3"' }
SysmonStatus: { of: [windows/sysmon_status/], extends: SysmonLog, when: 'EventID in ["4", "16"]' }
ProcessTermination: { of: [windows/process_termination/], extends: SysmonLog, when: 'EventID == "5"' }
DriverLoad: { of: [windows/driver_load/], extends: SysmonLog, when: 'EventID == "6"' }
ImageLoad: { of: [windows/image_load/], extends: SysmonLog, when: 'EventID == "7"' }
CreateRemoteThread: { of: [windows/create_remote_thread/], extends: SysmonLog, when: 'EventID == "8"' }
RawAccessThread: { of: [windows/raw_access_thread/], extends: SysmonLog, when: 'EventID == "9"' }
ProcessAccess: { of: [windows/process_access/], extends: SysmonLog, when: 'EventID == "10"' }
FileEvent: { of: [windows/file_event/], extends: SysmonLog, when: 'EventID == "11"' }
RegistryEvent: { of: [windows/registry_event/], extends: SysmonLog, when: 'EventID in ["12", "13", "14"]' }
RegistryAdd: { of: [windows/registry_add/], extends: SysmonLog, when: 'EventID == "12" and not EventType ilike "Delete*"', always: [EventType] }
RegistryDelete: { of: [windows/registry_delete/], extends: SysmonLog, when: 'EventID == "12" and not EventType ilike "Create*"', always: [EventType] }
RegistrySet: { of: [windows/registry_set/], extends: SysmonLog, when: 'EventID == "13"' }
RegistryRename: { of: [windows/registry_rename/], extends: SysmonLog, when: 'EventID == "14"' }
CreateStreamHash: { of: [windows/create_stream_hash/], extends: SysmonLog, when: 'EventID == "15"' }
PipeCreated: { of: [windows/pipe_created/], extends: SysmonLog, when: 'EventID in ["17", "18"]' }
WmiEvent: { of: [windows/wmi_event/], extends: SysmonLog, when: 'EventID in ["19", "20", "21"]' }
DnsQuery: { of: [windows/dns_query/], extends: SysmonLog, when: 'EventID == "22"' }
FileDelete: { of: [windows/file_delete/], extends: SysmonLog, when: 'EventID == "23"' }
ClipboardChange: { of: [windows/clipboard_change/], extends: SysmonLog, when: 'EventID == "24"' }
ProcessTampering: { of: [windows/process_tampering/], extends: SysmonLog, when: 'EventID == "25"' }
FileDeleteDetected: { of: [windows/file_delete_detected/], extends: SysmonLog, when: 'EventID == "26"' }
FileBlockExecutable: { of: [windows/file_block_executable/], extends: SysmonLog, when: 'EventID == "27"' }
FileBlockShredding: { of: [windows/file_block_shredding/], extends: SysmonLog, when: 'EventID == "28"' }
FileExecutableDetected: { of: [windows/file_executable_detected/], extends: SysmonLog, when: 'EventID == "29"' }
SysmonError: { of: [windows/sysmon_error/], extends: SysmonLog, when: 'EventID == "255"' }
PsModule: { of: [windows/ps_module/], extends: PowershellLog, when: 'EventID == "4103"' }
PsScript: { of: [windows/ps_script/], extends: PowershellLog, when: 'EventID == "4104"' }
PsClassicStart: { of: [windows/ps_classic_start/], extends: PowershellClassicLog, when: 'EventID == "400"' }
PsClassicProviderStart: { of: [windows/ps_classic_provider_start/], extends: PowershellClassicLog, when: 'EventID == "600"' }
PsClassicScript: { of: [windows/ps_classic_script/], extends: PowershellClassicLog, when: 'EventID == "800"' }

WindowsApplication: { of: [windows//application], extends: EventLog, when: 'Channel ilike "Application"' }
WindowsApplicationExperience: { of: [windows//application-experience], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Application-Experience/*"' }
WindowsApplocker: { of: [windows//applocker], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-AppLocker/*"',
  prefixes: [Event.UserData.RuleAndFileData.] }
WindowsAppmodelRuntime: { of: [windows//appmodel-runtime], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-AppModel-Runtime/Admin"' }
WindowsAppxdeploymentServer: { of: [windows//appxdeployment-server], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-AppXDeploymentServer/Operational"' }
WindowsAppxpackagingOm: { of: [windows//appxpackaging-om], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-AppxPackaging/Operational"' }
WindowsBitlocker: { of: [windows//bitlocker], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-BitLocker/BitLocker Management"' }
WindowsBitsClient: { of: [windows//bits-client], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Bits-Client/Operational"' }
WindowsCapi2: { of: [windows//capi2], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-CAPI2/Operational"' }
WindowsCertificateservicesclientLifecycleSystem: { of: [windows//certificateservicesclient-lifecycle-system], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-CertificateServicesClient-Lifecycle-System/Operational"' }
WindowsCodeintegrityOperational: { of: [windows//codeintegrity-operational], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-CodeIntegrity/Operational"' }
WindowsDhcp: { of: [windows//dhcp], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-DHCP-Server/Operational"' }
WindowsDiagnosisScripted: { of: [windows//diagnosis-scripted], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Diagnosis-Scripted/Operational"' }
WindowsDnsClient: { of: [windows//dns-client], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-DNS Client Events/Operational"' }
WindowsDnsServer: { of: [windows//dns-server], extends: EventLog, when: 'Channel ilike "DNS Server"' }
WindowsDnsServerAnalytic: { of: [windows//dns-server-analytic], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-DNS-Server/Analytical"' }
WindowsDnsServerAudit: { of: [windows//dns-server-audit], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-DNS-Server/Audit"' }
WindowsDriverFramework: { of: [windows//driver-framework], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-DriverFrameworks-UserMode/Operational"' }
WindowsFirewallAs: { of: [windows//firewall-as], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Windows Firewall With Advanced Security/Firewall"' }
WindowsHyperVWorker: { of: [windows//hyper-v-worker], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Hyper-V-Worker"' }
WindowsIisConfiguration: { of: [windows//iis-configuration], extends: EventLog, when: 'Channel ilike "Microsoft-IIS-Configuration/Operational"' }
WindowsKernelEventTracing: { of: [windows//kernel-event-tracing], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Kernel-EventTracing"' }
WindowsKernelShimengine: { of: [windows//kernel-shimengine], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Kernel-ShimEngine/*"' }
WindowsLdap: { of: [windows//ldap], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-LDAP-Client/Debug"' }
WindowsLsaServer: { of: [windows//lsa-server], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-LSA/Operational"' }
WindowsMsexchangeManagement: { of: [windows//msexchange-management], extends: EventLog, when: 'Channel ilike "MSExchange Management"' }
WindowsNtfs: { of: [windows//ntfs], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Ntfs/Operational"' }
WindowsNtlm: { of: [windows//ntlm], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-NTLM/Operational"' }
WindowsOpenssh: { of: [windows//openssh], extends: EventLog, when: 'Channel ilike "OpenSSH/Operational"' }
WindowsPowershell: { of: [windows//powershell], extends: EventLog, when: 'Channel ilike ["Microsoft-Windows-PowerShell/Operational", "PowerShellCore/Operational"]' }
WindowsPowershellClassic: { of: [windows//powershell-classic], extends: EventLog, when: 'Channel ilike "Windows PowerShell"' }
WindowsPrintserviceAdmin: { of: [windows//printservice-admin], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-PrintService/Admin"' }
WindowsPrintserviceOperational: { of: [windows//printservice-operational], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-PrintService/Operational"' }
WindowsSecurity: { of: [windows//security], extends: EventLog, when: 'Channel ilike "Security"' }
WindowsSecurityMitigations: { of: [windows//security-mitigations], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Security-Mitigations/*"' }
WindowsSense: { of: [windows//sense], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-SENSE/Operational"' }
WindowsServicebusClient: { of: [windows//servicebus-client, windows//microsoft-servicebus-client], extends: EventLog, when: 'Channel ilike "Microsoft-ServiceBus-Client/*"' }
WindowsShellCore: { of: [windows//shell-core], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Shell-Core/Operational"' }
WindowsSmbclientConnectivity: { of: [windows//smbclient-connectivity], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-SmbClient/Connectivity"' }
WindowsSmbclientSecurity: { of: [windows//smbclient-security], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-SmbClient/Security"' }
WindowsSmbserverConnectivity: { of: [windows//smbserver-connectivity], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-SMBServer/Connectivity"' }
WindowsSysmon: { of: [windows//sysmon], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Sysmon/Operational"' }
WindowsSystem: { of: [windows//system], extends: EventLog, when: 'Channel ilike "System"',
  renamed: { Channel: ClearedChannel },
  ours: { ClearedChannel: [EventData.Channel, winlog.user_data.Channel, Event.UserData.LogFileCleared.Channel, Channel] } }
WindowsTaskscheduler: { of: [windows//taskscheduler], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-TaskScheduler/Operational"' }
WindowsTerminalservicesLocalsessionmanager: { of: [windows//terminalservices-localsessionmanager], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-TerminalServices-LocalSessionManager/Operational"',
  prefixes: [Event.UserData.EventXML.] }
WindowsVhdmp: { of: [windows//vhdmp], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-VHDMP/Operational"' }
WindowsWindefend: { of: [windows//windefend], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-Windows Defender/Operational"' }
WindowsWmi: { of: [windows//wmi], extends: EventLog, when: 'Channel ilike "Microsoft-Windows-WMI-Activity/Operational"',
  prefixes: [Event.UserData.Operation_ClientFailure., Event.UserData.Operation_ESStoConsumerBinding.,
             Event.UserData.Operation_EssStarted.] }

# Linux

LinuxSysmon: { extends: EventLog, when: 'Channel ilike "Linux-Sysmon/Operational"' }
LinuxProcessCreation: { of: [linux/process_creation/], extends: LinuxSysmon, when: 'EventID == "1"' }
LinuxNetworkConnection: { of: [linux/network_connection/], extends: LinuxSysmon, when: 'EventID == "3"' }
LinuxFileEvent: { of: [linux/file_event/], extends: LinuxSysmon, when: 'EventID == "11"' }

Syslog:
  when: app is not null and message is not null
  always: [ts, host, app, message]
  ours:
    ts: [timestamp, __REALTIME_TIMESTAMP, "@timestamp"]
    host: [host, _HOSTNAME, host.hostname, host.name]
    app: [app, SYSLOG_IDENTIFIER, log.syslog.appname]
Linux: { of: [linux//, linux//syslog, linux//auth], extends: Syslog, when: "true" }
LinuxSshd: { of: [linux//sshd], extends: Syslog, when: 'app ilike "sshd*"' }
LinuxSudo: { of: [linux//sudo], extends: Syslog, when: 'app ilike "sudo" and message ~ /\bUSER=(?<USER>\S+)|$/', always: [USER] }
LinuxCron: { of: [linux//cron], extends: Syslog, when: 'app ilike "*cron*"' }
LinuxClamav: { of: [linux//clamav], extends: Syslog, when: 'app ilike "*clam*"' }
LinuxVsftpd: { of: [linux//vsftpd], extends: Syslog, when: 'app ilike "vsftpd"' }
LinuxGuacamole: { of: [linux//guacamole], extends: Syslog, when: 'app ilike "guac*"' }

Auditd:
  of: [linux//auditd]
  when: type is not null and serial is not null
  always: [ts, host, type, serial]
  lists: [args, seperms]
  ours: { ts: [timestamp], host: [node] }

# Zeek. Its JSON names the log only if asked to, so each is also known by a field of its own.

Zeek:
  when: _path is not null or id.orig_h is not null or certificate.serial is not null
  always: [ts, _path]
ZeekConn: { of: [zeek//conn], extends: Zeek, when: '_path == "conn" or conn_state is not null' }
ZeekDceRpc: { of: [zeek//dce_rpc], extends: Zeek, when: '_path == "dce_rpc" or endpoint is not null' }
ZeekDns: { of: [zeek//dns], extends: Zeek, when: '_path == "dns" or trans_id is not null' }
ZeekHttp:
  of: [zeek//http]
  extends: Zeek
  when: _path == "http" or _path is null and trans_depth is not null and request_body_len is not null
  paths: { c-useragent: [user_agent], c-uri: [uri] }
ZeekKerberos: { of: [zeek//kerberos], extends: Zeek, when: '_path == "kerberos" or request_type is not null' }
ZeekRdp: { of: [zeek//rdp], extends: Zeek, when: '_path == "rdp" or security_protocol is not null' }
ZeekSmbFiles: { of: [zeek//smb_files], extends: Zeek, when: '_path == "smb_files" or action like "SMB::*"' }
ZeekX509: { of: [zeek//x509], extends: Zeek, when: '_path == "x509" or certificate.serial is not null' }

CloudTrail:
  of: [aws//cloudtrail]
  when: eventSource is not null and eventName is not null
  always: [ts, eventSource, eventName]
  ours: { ts: [eventTime] }
